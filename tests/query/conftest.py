import pytest
from support import compile_program, hindcast, read_until
from support.targets import wait_for_states


@pytest.fixture(scope="module")
def core_of(module_spawn, tmp_path_factory):
    """Dumps a program of tests/programs/query once it waits."""

    def make(source, *flags, compiler=None):
        process = module_spawn(compile_program(f"query/{source}", *flags, compiler=compiler))
        read_until(process, "ready")
        wait_for_states(process.pid, "S")
        core = tmp_path_factory.mktemp("core") / "core"
        hindcast("dump", process.pid, "-o", core)
        process.kill()
        return core

    return make
