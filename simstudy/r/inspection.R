# What a researcher's file consists of, for its fingerprint and for checking a design.

ATTACHING <- c("library", "require")
LOADING <- c("loadNamespace", "requireNamespace")

# Loads the file in a session that has loaded no other.
inspect_file <- function(path, folder) {
  take_opened() # which has this file
  versions <- load_file("inspected", path, folder, character())
  read <- names(Filter(isFALSE, take_opened()))
  sourced <- read[grepl("\\.[Rr]$", read) & file.exists(read)]
  sourced <- sourced[normalizePath(sourced) != normalizePath(path)]
  files <- c(path, sourced[order(basename(sourced), sourced, method = "radix")]) # wherever they lie
  statements <- lapply(unlist(lapply(files, statements_in)), describe_statement)
  named <- unique(unlist(lapply(statements, function(each) each$packages)))
  list(
    files = as.list(files),
    statements = statements,
    functions = lapply(Filter(is.function, as.list(globalenv())), describe_arguments),
    versions = versions,
    packages = with_dependencies(named)
  )
}

statements_in <- function(path) {
  connection <- file(path, encoding = "UTF-8-BOM")
  on.exit(close(connection))
  as.list(parse(connection, keep.source = FALSE))
}

describe_statement <- function(statement) {
  nodes <- nodes_of(statement)
  packages <- function(callers) as.list(unique(unlist(lapply(nodes, package_of, callers))))
  list(
    defines = function_defined_by(statement),
    text = paste(deparse(statement, control = c("keepInteger", "keepNA", "hexNumeric")), collapse = "\n"),
    names = as.list(unique(vapply(Filter(is.name, nodes), as.character, ""))),
    texts = as.list(unique(stats::na.omit(unlist(Filter(is.character, nodes))))),
    packages = packages(c("::", ":::", ATTACHING, LOADING)),
    optional = packages(c("require", "requireNamespace"))
  )
}

# An expression with all that is inside it, the defaults of arguments too.
nodes_of <- function(node) {
  if (!is.call(node) && !is.pairlist(node)) {
    return(list(node))
  }
  parts <- as.list(node)
  parts <- parts[!vapply(parts, identical, NA, quote(expr = ))]
  c(list(node), unlist(lapply(unname(parts), nodes_of), recursive = FALSE))
}

is_call_of <- function(node, names) {
  is.call(node) && is.name(node[[1]]) && as.character(node[[1]]) %in% names
}

package_of <- function(node, callers) {
  if (is_call_of(node, callers) && length(node) > 1) {
    is_literal <- !is_call_of(node, LOADING) && is.null(node$character.only)
    if (is.character(node[[2]]) || (is.name(node[[2]]) && is_literal)) as.character(node[[2]])
  }
}

# The name in `name <- function(...)`, which does nothing unless it is used. A method, such as
# `coef.mine`, is used without being named, so it counts as any other statement does.
function_defined_by <- function(statement) {
  if (is_call_of(statement, c("<-", "=")) && is.name(statement[[2]]) && is_call_of(statement[[3]], "function")) {
    name <- as.character(statement[[2]])
    points <- gregexpr(".", name, fixed = TRUE)[[1]]
    generics <- vapply(points[points > 1], function(point) substr(name, 1, point - 1), "")
    if (!any(vapply(generics, exists, NA, envir = globalenv(), mode = "function"))) name
  }
}

# By name, each argument's default as it is written, or "" for none.
describe_arguments <- function(callee) {
  lapply(as.list(formals(args(callee))), function(default) paste(deparse(default), collapse = " "))
}

# For each of these packages that is installed, its version and those of all that it needs.
with_dependencies <- function(packages) {
  installed <- utils::installed.packages()
  installed <- installed[!duplicated(rownames(installed)), , drop = FALSE]
  packages <- intersect(packages, rownames(installed))
  needs <- tools::package_dependencies(packages, installed, c("Depends", "Imports"), recursive = TRUE)
  outside_r <- rownames(installed)[!installed[, "Priority"] %in% "base"]
  versions <- lapply(packages, function(package) {
    names <- intersect(c(package, needs[[package]]), outside_r)
    stats::setNames(as.list(installed[names, "Version"]), names)
  })
  stats::setNames(versions, packages)
}
