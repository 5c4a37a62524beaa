# designs/means.toml in SimDesign, or with RESAMPLES above 0, bootstrap.toml.
#   Rscript means.R REPLICATIONS RESAMPLES
# Writes simdesign.csv in the working folder.
suppressPackageStartupMessages(library(SimDesign))
arguments <- as.integer(commandArgs(trailingOnly = TRUE))
mu <- 0.5

generate <- function(condition, fixed_objects) {
  if (condition$population == "normal") rnorm(condition$n, mu) else rexp(condition$n) + mu - 1
}

normal <- function(condition, dat, fixed_objects) {
  estimate <- mean(dat)
  margin <- qnorm(0.975) * sd(dat) / sqrt(length(dat))
  c(estimate = estimate, lower = estimate - margin, upper = estimate + margin)
}

bootstrap <- function(condition, dat, fixed_objects) {
  n <- length(dat)
  means <- colMeans(matrix(sample(dat, n * arguments[2], replace = TRUE), n))
  ends <- quantile(means, c(0.025, 0.975), names = FALSE)
  c(estimate = mean(dat), lower = ends[1], upper = ends[2])
}

summarise <- function(condition, results, fixed_objects) {
  c(
    bias = bias(results$estimate, mu),
    rmse = RMSE(results$estimate, mu),
    coverage = ECR(results[c("lower", "upper")], mu)
  )
}

design <- createDesign(n = c(10, 30, 100), population = c("normal", "skewed"))
summary <- runSimulation(
  design, arguments[1], generate, if (arguments[2]) bootstrap else normal, summarise,
  seed = seq_len(nrow(design)), verbose = FALSE, progress = FALSE
)
columns <- c("n", "population", "bias", "rmse", "coverage")
write.csv(as.data.frame(summary)[columns], "simdesign.csv", row.names = FALSE)
