# The search of designs/sample-size.toml at d = 0.5, by SimDesign's SimSolve.
#   Rscript simsolve.R SEEDS MAXITER
# Prints each seed's root and replications.
suppressPackageStartupMessages(library(SimDesign))
arguments <- as.integer(commandArgs(trailingOnly = TRUE))
used <- 0

generate <- function(condition, fixed_objects) {
  used <<- used + 1
  list(rnorm(condition$n, 0.5), rnorm(condition$n))
}

analyse <- function(condition, dat, fixed_objects) {
  n <- condition$n
  squares <- sum(dat[[1]]^2) + sum(dat[[2]]^2) - (sum(dat[[1]])^2 + sum(dat[[2]])^2) / n
  t <- (sum(dat[[1]]) - sum(dat[[2]])) / sqrt(squares * n / (n - 1))
  2 * pt(-abs(t), 2 * n - 2)
}

summarise <- function(condition, results, fixed_objects) c(power = EDR(results, 0.05))

for (seed in seq_len(arguments[1])) {
  set.seed(seed)
  used <- 0
  solved <- SimSolve(
    createDesign(n = NA), c(10, 500), 0.8, generate, analyse, summarise,
    maxiter = arguments[2], save = FALSE, verbose = FALSE
  )
  cat(solved$n, used, "\n")
}
