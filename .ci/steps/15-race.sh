# The tests again, under the race detector. The end-to-end tests then build the
# binary with it too. The seeded suites run at full size in the test step; a few
# seeds reach the same goroutines.
export SLUICE_SIM_SEEDS=6 SLUICE_CHANNEL_SEEDS=2 SLUICE_CRASH_SEEDS=1 SLUICE_SQL_EXPRESSIONS=40
export GORACE=atexit_sleep_ms=0 # Or each command that a test runs waits a second.
# These are long loops over bytes or seeds, in code that other tests here also run.
bulky='DefaultLimitsRefuseAlike|OversizedBodyLeavesTheChannelUsable|SecondFaultDuringRecovery|CrashSuiteNoticesEachMissingPrecaution'
go test -race -vet=off -count=1 -parallel=6 -skip "$bulky" -timeout=20m ./...
