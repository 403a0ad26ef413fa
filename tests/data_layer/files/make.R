# Writes the files beside it, as R writes them. Run from this folder: Rscript make.R
d <- data.frame(
  y = c(0.1, 2.5, NA, -4e-300),
  n = c(1L, NA, 3L, 4L),
  word = c("None", NA, "a, \"b\"", "é"),
  flag = c(TRUE, FALSE, NA, TRUE),
  arm = factor(c("placebo", "drug", NA, "drug"), levels = c("placebo", "unused", "drug")),
  dose = ordered(c("low", "high", "low", NA), levels = c("low", "high")),
  day = as.Date(c("2020-01-31", NA, "1969-12-31", "2021-02-01")),
  time = as.POSIXct(c("2020-01-31 10:30:00", NA, "2020-01-31 00:00:00", "2020-02-01 01:00:00"), tz = "UTC")
)
write.csv(d, "from_r.csv", fileEncoding = "UTF-8")
write.csv2(d, "from_r_semicolons.csv", fileEncoding = "UTF-8")
saveRDS(d, "from_r.rds")
d$y <- scale(d$y, center = FALSE, scale = FALSE) # a matrix of one column
saveRDS(structure(d, class = c("tbl_df", "tbl", "data.frame")), "tibble.rds")
saveRDS(1:3, "vector.rds")
