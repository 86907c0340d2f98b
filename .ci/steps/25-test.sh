# The README's test command. It includes the test of import directions. The
# cache is off because the end-to-end tests build the binary behind its back.
after build
go test -count=1 ./...
