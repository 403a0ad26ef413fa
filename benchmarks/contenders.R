# R's side of contenders.py: Rscript contenders.R PACKAGE FOLDER BUDGET.

arguments <- commandArgs(TRUE)
suppressMessages(library(arguments[1], character.only = TRUE))
setwd(arguments[2])

columns <- readLines("columns.txt")
input <- file("frame.bin", "rb")
invisible(readBin(input, "raw", nchar("gretl_binary_matrix")))
rows <- readBin(input, "integer", 2)[1]
frame <- as.data.frame(lapply(setNames(nm = columns), function(name) readBin(input, "double", rows)))
close(input)
if ("g" %in% columns) frame$g <- factor(frame$g)
formulas <- lapply(readLines("formulas.txt"), as.formula)
outcomes <- vapply(formulas, function(f) all.vars(f)[1], "")

run <- switch(arguments[1],
  systemfit = function() {
    fit <- systemfit(formulas, "SUR", data = frame)
    c(coef(fit), sqrt(diag(vcov(fit))))
  },
  lavaan = function() {  # full-information ML; `sem` frees the outcomes' covariances
    X <- lapply(formulas, function(f) model.matrix(f[-2], frame)[, -1, drop = FALSE])
    paths <- unlist(Map(function(y, x) paste(y, "~", c("1", colnames(x))), outcomes, X))
    both <- do.call(cbind, c(list(frame[outcomes]), X))
    fit <- sem(paths, both[!duplicated(names(both))], missing = "ml", baseline = FALSE, h1 = FALSE, test = "none")
    unlist(parTable(fit)[seq_along(paths), c("est", "se")])
  },
  mmrm = function() {
    D <- as.matrix(Matrix::bdiag(lapply(formulas, function(f) model.matrix(f[-2], frame))))
    long <- data.frame(y = unlist(frame[outcomes]), x = D, visit = gl(length(outcomes), rows), id = factor(1:rows))
    fit <- mmrm(reformulate(c("0", paste0("x.", seq_len(ncol(D))), "us(visit | id)"), "y"), long,
                method = "Kenward-Roger", vcov = "Kenward-Roger-Linear")
    c(coef(fit), sqrt(diag(vcov(fit))))
  })

memory <- function(field) as.numeric(gsub("\\D", "", grep(field, readLines("/proc/self/status"), value = TRUE)))
invisible(gc())
cat("5", file = "/proc/self/clear_refs")
before <- memory("VmRSS")
times <- numeric()
while (sum(times) < as.numeric(arguments[3])) {
  start <- Sys.time()
  result <- run()
  times <- c(times, as.numeric(Sys.time() - start, units = "secs"))
}
writeLines(sprintf("%.17g", c(min(times), memory("VmHWM") - before, result)), "result.txt")
