# Runs R cells for the code engine, whose kernel.go describes the protocol. It needs only base R.
# This code lives apart from the global environment, so a cell can redefine any name.

marker <- rawToChar(c(as.raw(255), charToRaw(Sys.getenv("ABX_KERNEL_MARKER"))))
Sys.unsetenv(c("ABX_KERNEL", "ABX_KERNEL_MARKER"))
if (!l10n_info()[["UTF-8"]]) suppressWarnings(Sys.setlocale("LC_CTYPE", "C.UTF-8"))

# R cannot open a descriptor by its number, so cat carries each direction.
requests <- pipe("trap '' INT; exec cat <&3", "rb")
events <- pipe("trap '' INT; exec cat >&3", "wb")

read_size <- function() {
  size <- readBin(requests, "integer", size = 4, endian = "big")
  if (length(size) == 0) quit("no")
  size
}

read_request <- function() {
  vapply(seq_len(read_size()), function(i) rawToChar(readBin(requests, "raw", read_size())), "")
}

quoted <- function(lines) {
  text <- iconv(enc2utf8(paste(lines, collapse = "\n")), "UTF-8", "UTF-8", sub = "?")
  text <- gsub("([\"\\\\])", "\\\\\\1", text, perl = TRUE)
  for (code in 1:31) text <- gsub(intToUtf8(code), sprintf("\\u%04x", code), text, fixed = TRUE)
  paste0("\"", text, "\"")
}

base64 <- function(bytes) {
  padding <- (3 - length(bytes) %% 3) %% 3
  words <- colSums(matrix(as.integer(c(bytes, raw(padding))), 3) * c(65536, 256, 1))
  digits <- rbind(words %/% 262144, words %/% 4096, words %/% 64, words) %% 64
  text <- charToRaw(paste(c(LETTERS, letters, 0:9, "+", "/"), collapse = ""))[digits + 1]
  text[length(text) + 1 - seq_len(padding)] <- charToRaw("=")
  rawToChar(text)
}

# The values in ... are JSON already.
send <- function(type, ...) {
  fields <- c(type = quoted(type), ...)
  while (sink.number() > 0) sink() # or the marker would go there
  if (type == "done") cat(marker, file = stderr())
  cat(marker)
  flush(stdout())
  line <- paste0("{", paste0("\"", names(fields), "\":", fields, collapse = ","), "}\n")
  writeBin(charToRaw(line), events)
  flush(events)
}

send_error <- function(name, value, traceback = "") {
  send("error", name = quoted(name), value = quoted(value), traceback = quoted(traceback))
}

# Each page that a cell draws without a device of its own becomes a file here, and then a result.
plots <- tempfile("plots")
devices <- integer()
options(warn = 1, device = function(...) {
  dir.create(plots, showWarnings = FALSE, recursive = TRUE)
  pages <- file.path(plots, sprintf("%04d-%%04d.png", length(devices)))
  grDevices::png(pages, width = 840, height = 600, res = 120)
  devices <<- c(devices, grDevices::dev.cur())
})

send_plots <- function() {
  for (device in intersect(devices, grDevices::dev.list())) grDevices::dev.off(device)
  devices <<- integer()
  for (page in list.files(plots, full.names = TRUE)) {
    picture <- base64(readBin(page, "raw", file.size(page)))
    unlink(page)
    send("result", is_main_result = "false", text = quoted("plot"), png = paste0("\"", picture, "\""))
  }
}

show_value <- function(value) {
  if (isS4(value)) methods::show(value) else eval(quote(base::print(value)), list(value = value), globalenv())
}

# Prints each visible value as R's console does, and returns the text of the last one.
evaluate <- function(source) {
  expressions <- parse(text = source, keep.source = TRUE)
  for (i in seq_along(expressions)) {
    result <- withVisible(eval(expressions[[i]], globalenv()))
    if (!result$visible) next
    if (i == length(expressions)) return(utils::capture.output(show_value(result$value)))
    show_value(result$value)
  }
  character()
}

attempt <- function(step) {
  tryCatch(
    allowInterrupts(step),
    interrupt = function(condition) send_error("Interrupt", "the cell was interrupted"),
    error = function(error) {
      call <- conditionCall(error)
      own <- is.null(call) || grepl("^(eval\\(expressions|parse\\(text = source)", deparse(call)[1])
      where <- if (own) "Error" else paste("Error in", deparse(call)[1])
      send_error(class(error)[1], conditionMessage(error), paste0(where, ": ", conditionMessage(error), "\n"))
    }
  )
}

run_cell <- function(source, variables) {
  before <- if (length(variables)) Sys.getenv(names(variables), unset = NA, names = TRUE)
  if (length(variables)) do.call(Sys.setenv, as.list(variables))
  on.exit({
    Sys.unsetenv(as.character(names(variables)))
    if (any(!is.na(before))) do.call(Sys.setenv, as.list(before[!is.na(before)]))
  })
  # A signal that came too late for the last cell is not meant for this one.
  tryCatch(allowInterrupts(Sys.sleep(0)), interrupt = identity)
  send("started")
  text <- character()
  attempt(text <- evaluate(source))
  attempt(suspendInterrupts(send_plots()))
  if (length(text)) send("result", is_main_result = "true", text = quoted(text))
}

start <- getwd()
suspendInterrupts(repeat {
  send("done")
  request <- read_request()
  if (is.null(getwd())) try(setwd(start), silent = TRUE)
  pairs <- matrix(request[-1], 2)
  run_cell(request[1], structure(pairs[2, ], names = pairs[1, ]))
})
