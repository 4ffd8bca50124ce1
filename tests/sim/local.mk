# The deterministic simulation of the core. See docs/simulation.md.

check_PROGRAMS += simulate
simulate_SOURCES = \
	tests/sim/agenda.c \
	tests/sim/agenda.h \
	tests/sim/answers.c \
	tests/sim/answers.h \
	tests/sim/archive.c \
	tests/sim/archive.h \
	tests/sim/catalog.c \
	tests/sim/catalog.h \
	tests/sim/chance.c \
	tests/sim/chance.h \
	tests/sim/changes.c \
	tests/sim/changes.h \
	tests/sim/client.c \
	tests/sim/client.h \
	tests/sim/disk.c \
	tests/sim/disk.h \
	tests/sim/faults.c \
	tests/sim/faults.h \
	tests/sim/history.c \
	tests/sim/history.h \
	tests/sim/holdings.c \
	tests/sim/holdings.h \
	tests/sim/host.c \
	tests/sim/host.h \
	tests/sim/indexes.c \
	tests/sim/indexes.h \
	tests/sim/launch.c \
	tests/sim/launch.h \
	tests/sim/links.c \
	tests/sim/links.h \
	tests/sim/main.c \
	tests/sim/plan.c \
	tests/sim/plan.h \
	tests/sim/program.c \
	tests/sim/program.h \
	tests/sim/scale.c \
	tests/sim/scenario.h \
	tests/sim/slots.c \
	tests/sim/slots.h \
	tests/sim/store.c \
	tests/sim/store.h \
	tests/sim/storm.c \
	tests/sim/scan.c \
	tests/sim/scan.h \
	tests/sim/tally.c \
	tests/sim/tally.h \
	tests/sim/trace.c \
	tests/sim/trace.h \
	tests/sim/visitor.c \
	tests/sim/visitor.h \
	tests/sim/voter.c \
	tests/sim/voter.h \
	tests/sim/worker.c \
	tests/sim/worker.h
simulate_LDADD = $(with_core)

SIM_SEEDS = 150
SIM_SOAK_SEEDS = 100000
SIM_SOAK_SECONDS = 1800
SIM_SOAK_NODES = 2048

check-local: check-sim

# The two runs of each seed differ in their addresses, and in what fresh memory holds.
check-sim: simulate
	./simulate --seeds $(SIM_SEEDS)
	first=$$(MALLOC_PERTURB_=1 ./simulate --hash --seeds 5) && \
		second=$$(MALLOC_PERTURB_=2 ./simulate --hash --seeds 5) && test "$$first" = "$$second"
	./simulate --scale 128

soak-sim: simulate
	./simulate --seeds $(SIM_SOAK_SEEDS) --seconds $(SIM_SOAK_SECONDS)
	timeout $(SIM_SOAK_SECONDS) ./simulate --scale $(SIM_SOAK_NODES)

.PHONY: check-sim soak-sim
