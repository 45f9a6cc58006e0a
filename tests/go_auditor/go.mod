module auditor

go 1.27

require golang.org/x/mod v0.44.0
