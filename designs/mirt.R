# The GGUM by mirt's marginal maximum likelihood, for a test of one trait.
library(mirt)

ggum <- function(answers) {
  # mirt's own starts can put items on the wrong side, and it then takes minutes. The first axis of
  # a correspondence analysis orders them from the answers alone.
  values <- mirt(answers, 1, itemtype = "ggum", pars = "values")
  axis <- MASS::corresp(answers[rowSums(answers) > 0, ])$cscore
  values$value[values$name == "b1"] <- axis / sd(axis)
  fit <- mirt(answers, 1, itemtype = "ggum", pars = values, SE = TRUE, verbose = FALSE)

  items <- coef(fit, printSE = TRUE)[colnames(answers)]
  estimate <- unname(t(sapply(items, function(item) item[1, ])))
  se <- unname(t(sapply(items, function(item) if (nrow(item) > 1) item[2, ] else NA * item[1, ])))
  list(
    # The names are simstudy's, so the fit is turned towards the truth as the built-in ones are.
    estimates = list(
      alpha = list(value = estimate[, 1], sd = se[, 1], group = "slope"),
      delta = list(value = estimate[, 2], sd = se[, 2], group = "location"),
      # mirt's thresholds have the opposite sign.
      tau = list(value = -estimate[, -(1:2)], sd = se[, -(1:2)], group = "threshold")
    ),
    converged = extract.mirt(fit, "converged"),
    scale = "unit-variance",
    diagnostics = c(log_likelihood = extract.mirt(fit, "logLik"))
  )
}
