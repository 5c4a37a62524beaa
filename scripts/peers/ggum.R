# Fit each subscale's GGUM with mirt, starting at the truth, with standard errors and EAP scores.
# Reads answers.csv and truth.csv from the working folder, and writes mirt.csv there.
suppressPackageStartupMessages(library(mirt))
answers <- read.csv("answers.csv")
truth <- read.csv("truth.csv")

fit_subscale <- function(items) {
  data <- answers[items]
  start <- mirt(data, 1, itemtype = "ggum", pars = "values")
  # mirt's thresholds have the opposite sign.
  values <- cbind(truth$alpha, truth$delta, -truth$tau1, -truth$tau2, -truth$tau3)[items, ]
  start$value[start$class == "ggum"] <- t(values)
  seconds <- system.time({
    fit <- mirt(data, 1, itemtype = "ggum", pars = start, SE = TRUE, verbose = FALSE)
    fscores(fit, full.scores.SE = TRUE)
  })
  found <- coef(fit, simplify = TRUE)$items
  data.frame(
    alpha = found[, 1], delta = found[, 2],
    tau1 = -found[, 3], tau2 = -found[, 4], tau3 = -found[, 5],
    trait = truth$trait[items], seconds = seconds[["user.self"]] + seconds[["sys.self"]],
    log_likelihood = extract.mirt(fit, "logLik"), converged = extract.mirt(fit, "converged")
  )
}

subscales <- split(seq_along(answers), truth$trait)
write.csv(do.call(rbind, lapply(subscales, fit_subscale)), "mirt.csv", row.names = FALSE)
