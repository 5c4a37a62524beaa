# Fit one model with mirt: at its defaults with standard errors, which is timed, and then finely.
# Reads answers.csv and persons.csv from the working folder, and writes mirt.csv and values.csv.
suppressPackageStartupMessages(library(mirt))
arguments <- commandArgs(trailingOnly = TRUE)
itemtype <- arguments[1]
traits <- as.integer(arguments[2])
studied <- as.integer(arguments[-(1:2)])
answers <- read.csv("answers.csv")
persons <- read.csv("persons.csv")
covariates <- setdiff(names(persons), c("person", "group"))

model <- 1
if (traits == 2) {
  half <- ncol(answers) / 2
  model <- sprintf("A = 1-%d \n B = %d-%d \n COV = A*B", half, half + 1, 2 * half)
}

fit <- function(...) {
  if ("group" %in% names(persons)) {
    anchors <- names(answers)[setdiff(seq_along(answers), studied)]
    invariance <- c(anchors, "free_means", "free_var")
    return(multipleGroup(answers, model, factor(persons$group), itemtype, invariance,
                         verbose = FALSE, ...))
  }
  if (length(covariates)) {
    return(mirt(answers, model, itemtype, covdata = persons[covariates],
                formula = reformulate(covariates), verbose = FALSE, ...))
  }
  mirt(answers, model, itemtype, verbose = FALSE, ...)
}

seconds <- system.time(usual <- fit(SE = TRUE))
fine <- fit(pars = mod2values(usual), TOL = 1e-6, quadpts = if (traits == 1) 161 else 41,
            technical = list(NCYCLES = if (traits == 1) 3000 else 100,
                             theta_lim = if (traits == 1) c(-8, 8) else c(-6, 6)))
write.csv(mod2values(fine), "values.csv", row.names = FALSE)
write.csv(data.frame(seconds = seconds[["user.self"]] + seconds[["sys.self"]],
                     log_likelihood = extract.mirt(fine, "logLik"),
                     aic = extract.mirt(fine, "AIC"), bic = extract.mirt(fine, "BIC")),
          "mirt.csv", row.names = FALSE)
