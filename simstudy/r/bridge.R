# R's side of the bridge: loading a researcher's file, and calling its functions.
# Python's requests arrive as values, and nothing here evaluates text.

workspaces <- new.env() # by key: a file's global variables and options, as it left them
opened <- new.env() # the files that have been read or written since the last reply
current <- new.env() # the fixed stream of the call under way
default_options <- options()
MERSENNE_TWISTER <- c(10403L, 624L) # with inversion and rejection, R's defaults; and its position
MOST_WARNINGS <- 100

# Calls the function that a request names. The reply has its value or its error, with the warnings.
attempt <- function(request) {
  warned <- character()
  calls <- NULL
  reply <- tryCatch(
    withCallingHandlers(
      list(value = do.call(request[[1]], request[[2]], envir = parent.env(environment()))),
      warning = function(condition) {
        if (getOption("warn") < 2) {
          if (length(warned) < MOST_WARNINGS) warned <<- union(warned, describe(condition))
          tryInvokeRestart("muffleWarning")
        }
      },
      error = function(condition) calls <<- sys.calls()
    ),
    error = function(condition) list(error = describe(condition), calls = own_calls(calls))
  )
  if (length(warned)) reply$warnings <- warned
  if (length(opened)) reply$files <- take_opened()
  reply
}

describe <- function(condition) {
  text <- iconv(enc2utf8(paste(conditionMessage(condition), collapse = "\n")), "UTF-8", "UTF-8", "byte")
  call <- conditionCall(condition)
  if (is.call(call) && is.name(call[[1]])) paste0(text, " [in ", call[[1]], "()]") else text
}

# The researcher's part of the stack, a line for each call.
own_calls <- function(calls) {
  lines <- vapply(calls, deparse, "", width.cutoff = 200, nlines = 1)
  ours <- which(startsWith(lines, "eval(researchers_call"))
  if (length(ours)) lines <- lines[-seq_len(max(ours))]
  lines <- lines[cumsum(grepl("^(\\.handleSimpleError|\\(function \\(condition)", lines)) == 0]
  utils::tail(lines, 50)
}

serialized <- function(holder) serialize(holder[[1]], NULL)

distinct_texts <- function(texts) {
  texts <- as.vector(unclass(texts))
  distinct <- unique(texts)
  list(distinct, match(texts, distinct))
}

# Nearly all of R's readers and writers open a `file` or a `gzfile`.
note_opened <- function(description, open) {
  if (is.character(description) && length(description) == 1 && nzchar(description)) {
    path <- path.expand(description)
    if (!startsWith(path, "/")) path <- file.path(getwd(), path)
    if (!any(startsWith(path, paste0(c(.libPaths(), R.home(), tempdir()), "/")))) {
      opened[[path]] <- isTRUE(opened[[path]]) || grepl("^[wa]", open)
    }
  }
}

# By path, whether the file was written.
take_opened <- function() {
  files <- as.list(opened, all.names = TRUE)
  rm(list = names(files), envir = opened)
  files
}

for (opener in c("file", "gzfile")) {
  tracer <- as.call(list(note_opened, quote(description), quote(open)))
  invisible(suppressMessages(trace(opener, tracer, print = FALSE, where = baseenv())))
}

use_stream <- function(state) assign(".Random.seed", c(MERSENNE_TWISTER, state), globalenv())

with_fixed_stream <- function(code) {
  if (is.null(current$fixed)) stop("with_fixed_stream() works only inside a generator")
  fresh <- get(".Random.seed", globalenv())
  assign(".Random.seed", current$fixed, globalenv())
  on.exit({
    current$fixed <- get(".Random.seed", globalenv())
    assign(".Random.seed", fresh, globalenv())
  })
  code
}
attach(list(with_fixed_stream = with_fixed_stream), name = "simstudy")

enter <- function(workspace) {
  rm(list = names(globalenv()), envir = globalenv())
  list2env(workspace$variables, globalenv())
  options(workspace$options)
  setwd(workspace$folder)
}

# Runs a file in an empty workspace. Returns the versions of R and of the packages then loaded.
load_file <- function(key, path, folder, packages) {
  enter(list(variables = list(), options = default_options, folder = folder))
  current$fixed <- NULL
  for (package in packages) suppressMessages(loadNamespace(package))
  set.seed(0, "default", "default", "default")
  researchers_call <- call("source", path, keep.source = FALSE, encoding = "UTF-8-BOM")
  suppressPackageStartupMessages(eval(researchers_call, baseenv()))
  variables <- as.list(globalenv(), all.names = TRUE)
  workspaces[[key]] <- list(variables = variables, options = options(), folder = getwd())
  loaded <- Filter(function(name) !is_part_of_r(name), loadedNamespaces())
  versions <- lapply(loaded, function(name) unname(getNamespaceVersion(name)))
  c(list(R = as.character(getRversion())), stats::setNames(versions, loaded))
}

is_part_of_r <- function(package) {
  identical(utils::packageDescription(package, fields = "Priority"), "base")
}

# Every call starts from the workspace as the file left it, so no fit can affect the next.
# The arguments stand in the call by name, as they would if a person had typed it.
call_function <- function(key, name, arguments, is_named, functions, fresh, fixed) {
  enter(workspaces[[key]])
  use_stream(fresh)
  current$fixed <- if (length(fixed)) c(MERSENNE_TWISTER, fixed)
  for (argument in names(functions)) arguments[[argument]] <- get(functions[[argument]], globalenv())
  symbols <- lapply(names(arguments), as.name)
  names(symbols) <- ifelse(is_named, names(arguments), "")
  callee <- get(name, globalenv(), mode = "function")
  caller <- list2env(stats::setNames(list(callee), name), parent = globalenv())
  researchers_call <- as.call(c(as.name(name), symbols))
  if (name %in% names(arguments)) researchers_call[[1]] <- callee
  eval(researchers_call, list2env(arguments, caller))
}
