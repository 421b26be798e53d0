# The plugin's slower tests.

.PHONY: test-debian13 test-faults test-valgrind

DEBUG := $(abspath $(or $(CARGO_TARGET_DIR),target))/debug
export SPULSE_MISFITS := $(DEBUG)/misfits
E2E := test --locked --workspace --test e2e -- --test-threads=$(TEST_THREADS)

test-faults: setup ## Test the plugin on full, read-only and hung disks, with changed records and many associations
	$(WITH_DEPS) scripts/misfit-plugin resized $(SPULSE_MISFITS)/resized.so
	$(WITH_DEPS) scripts/misfit-plugin shuffled $(SPULSE_MISFITS)/shuffled.so
	$(CARGO) build --locked --workspace
	$(CARGO) $(AS_ROOT) $(E2E) --ignored plugin_spool plugin_sweep plugin_upgrade --skip another_major_release

test-valgrind: setup ## Run slurmctld and the plugin under valgrind
	@scripts/install-packages scripts/packages/valgrind.txt
	$(CARGO) build --locked --workspace
	$(CARGO) $(AS_ROOT) $(E2E) --ignored plugin_valgrind

# Only the plugin is built again. The aggregator and the tests are the binaries built for this machine.
# OTHER_24_11=DIR, the source of 24.11.3 or earlier, adds a real mismatch within one major release.
IN_DEBIAN13 := --config "target.'cfg(all())'.runner='$(CURDIR)/scripts/debian13'"

test-debian13: setup ## Run the end-to-end tests on Slurm 24.11, in a Debian 13 root; ONLY=WORD picks some
	source=$$(scripts/debian13 --source) && SLURM_SOURCE=$$source $(CARGO) build --locked --workspace
	install -D $(DEBUG)/libspulse.so $(DEBUG)/debian13/libspulse.so
ifdef OTHER_24_11
	SLURM_SOURCE=$(OTHER_24_11) $(CARGO) build --locked --workspace
	install -D $(DEBUG)/libspulse.so $(SPULSE_MISFITS)/other/resized.so
endif
	$(CARGO) build --locked --workspace
	install -D $(DEBUG)/libspulse.so $(SPULSE_MISFITS)/older.so
	$(CARGO) build --locked --workspace --example pending
	$(CARGO) $(IN_DEBIAN13) $(E2E) --ignored another_major_release
ifdef OTHER_24_11
	SPULSE_PLUGIN=$(DEBUG)/debian13/libspulse.so SPULSE_MISFITS=$(SPULSE_MISFITS)/other \
		$(CARGO) $(IN_DEBIAN13) $(E2E) --ignored records_of_another_size
endif
	SPULSE_PLUGIN=$(DEBUG)/debian13/libspulse.so $(CARGO) $(IN_DEBIAN13) $(E2E) $(ONLY)
