"""The lockstat provider in Debian's kernels. Each kernel boots once for all of its checks."""

import re

import pytest

from support import compile_program, guest

pytestmark = pytest.mark.full

FILES = {
    # Hold times, in the idiom of lockstat scripts.
    "/tmp/holds.d": """
#pragma D option quiet
lockstat:::*-acquire /execname == "lockstat_load"/ { self->ts[arg0] = timestamp; }
lockstat:::*-release /self->ts[arg0]/
{
    this->ns = timestamp - self->ts[arg0];
    @n[sym(arg0), probename] = count(); @longest[sym(arg0), probename] = max(this->ns);
    @chart[probename] = quantize(this->ns);
    self->ts[arg0] = 0;
}
END { printa("%-30a %-20s %@8d %@12d\\n", @n, @longest); }
""",
    "/tmp/terminal.d": """
adaptive-acquire-error /pid == $target/ { wanted = args[0]; printf("error %d\\n", args[1]); }
adaptive-block /pid == $target && args[0] == wanted/
{
    self->blocked = 1;
    printf("block %d %s\\n", args[1], execname);
}
adaptive-acquire /pid == $target && self->blocked && args[0] == wanted/
{
    printf("acquire %d %a\\n", (args[0]->owner.counter & ~7) == (long)curthread, func(caller));
    self->since[arg0] = timestamp;
}
adaptive-release /pid == $target && self->since[arg0]/
{
    printf("release %d\\n", timestamp > self->since[arg0]);
    self->since[arg0] = 0;
}
adaptive-block /pid == $target && self->blocked/ { stack(2); }
""",
    # Ends when every probe has fired for the lock that the workload fights over.
    "/tmp/fight.d": """
spin-acquire, spin-release /pid == $target && args[0] == &curthread->files->file_lock/
{ @[probename, args[0]->rlock.raw_lock.locked != 0, func(caller) ] = count(); }
rw-acquire, rw-release /pid == $target && args[0] == &`tasklist_lock/
{ @[probename, args[1] == RW_WRITER ? args[0]->raw_lock.wlocked == 255 : 2,
    func(caller)] = count(); }
spin-spin /pid == $target && args[0] == &curthread->files->file_lock/ { this->ours = 1; }
rw-spin /pid == $target && args[0] == &`tasklist_lock/ { this->ours = 1; }
adaptive-spin /pid == $target && args[0] == &curthread->files->fdt->fd[3]->f_pos_lock/
{ this->ours = 1; }
*-spin /pid == $target && this->ours/
{
    @[probename, arg1 > 0 && arg1 < 60000000000 ? arg2 : -1, func(caller)] = count();
    seen[probename]++;
}
tick-100ms /seen["spin-spin"] && seen["rw-spin"] && seen["adaptive-spin"]/ { exit(0); }
END { printa("%s %d %a %@d\\n", @); }
""",
    # Draining the kernel while it counts must lose nothing.
    "/tmp/count.d": """
rw-acquire /pid == $target && arg0 == (long)&`tasklist_lock && arg1 == RW_WRITER/
{ @n[func(caller)] = count(); @u[ustack(2)] = count(); @k[stack(2)] = count(); }
tick-20ms, END { printa("part %a %@d\\n", @n); trunc(@n); }
""",
    # Every operator and aggregation on values that the compiler cannot fold.
    "/tmp/language.d": """
BEGIN { base = -7; name["a"] = "from BEGIN"; }
PROBE /(probeprov == "dtrace" || pid == $target) && !done++/
{
    this->x = base; this->s = name["a"];
    printf("%d %d %d %u %d %s %d %d\\n", this->x / 2, this->x % 4, this->x >> 1, (unsigned)this->x,
        (char)(this->x * 40), this->s, this->s < "g", this->s == "from" ^^ this->x);
    @q = quantize(this->x); @q = quantize(this->x * -300, 3);
    @l[this->s, this->x] = lquantize(this->x, -10, 10, 5);
    @min = min(this->x); @min = min(3); @max = max(this->x); @max = max(-9);
    @avg = avg(this->x); @avg = avg(27);
    name["a"] = 0; name["b"] = probefunc == "" ? "back" : "wrong";
    exit(7);
}
END { printf("[%s] [%s]\\n", name["a"], name["b"]); }
""",
}

HOOKS_LEFT = "grep -c ^mutex_unlock /sys/kernel/tracing/enabled_functions"
# Starts a tracer in the background and waits for its BEGIN.
START = """start() { rm -f started; hindcast dtrace -qn 'BEGIN { printf("up\\n"); }' "$@" >started &
    until grep -qs up started; do sleep 0.1; done; }
"""
STEPS = {
    "setup": "mkdir /dev/pts; mount -t devpts pts /dev/pts; ln -s hindcast /bin/dtrace\n"
    "mount -t tracefs tracefs /sys/kernel/tracing",
    "holds": "dtrace -s holds.d -c 'lockstat_load count 1000'",
    "terminal": "dtrace -qs terminal.d -c 'lockstat_load terminal'",
    "fight": "timeout 200 dtrace -qs fight.d -c 'lockstat_load fight'",
    "count": "dtrace -qs count.d -c 'lockstat_load count 5000'",
    "in kernel": "sed s/PROBE/rw-acquire/ language.d | dtrace -qs - -c 'lockstat_load count 1'",
    "in process": "sed s/PROBE/BEGIN/ language.d | dtrace -qs - -c true",
    "drops": "dtrace -q -b 4k -x aggsize=1 -x dynvarsize=1 -x switchrate=100s -n 'rw-acquire "
    '/pid == $target/ { @[++n] = count(); a[n] = 1; trace(""); } END { trace(n); trunc(@); }\' '
    "-c 'lockstat_load count 1000'",
    "fault": "dtrace -qn 'adaptive-release /pid == $target && !n++/ { trace(*(int *)8); } "
    "END { trace(n > 1); }' -c 'lockstat_load terminal'",
    "interrupt": START + "start -n 'spin-spin, adaptive-release { @[probeprov] = count(); }'\n"
    "dtrace -n 'spin-spin {}' -c true; echo second $?; kill -INT $!; wait $!; echo $?; cat started",
    "killed": START + f"start -n 'adaptive-release {{ n++; }}'; {HOOKS_LEFT}; kill -KILL $!\n"
    f"for i in $(seq 100); do {HOOKS_LEFT} >left || break; sleep 0.2; done; cat left",
    "tracepoints": "dtrace -x tracepoints -qn 'lockstat::: /pid == $target && (arg1 < 0 || "
    "arg1 >= 300000000)/ { @[probename] = min(arg1); }' -c 'lockstat_load terminal'",
    "no hook": "dtrace -x tracepoints -qn 'spin-acquire {}' -c true",
    "namespace": "unshare -pf dtrace -qn 'rw-acquire /pid == $target/ { @[pid] = count(); }' "
    "-c 'lockstat_load count 100'",
    "unprivileged": "mkdir -p /etc; echo 'u:x:5:5::/:/bin/sh' >/etc/passwd\n"
    "su u -c \"dtrace -qn 'BEGIN { trace(uid); exit(0); }'; dtrace -n 'spin-spin {}'\"",
}


def load():
    return compile_program("lockstat_load.c", "-O0", "-fno-omit-frame-pointer")


@pytest.fixture(scope="module", params=guest.KERNELS)
def steps(request):
    return guest.run_steps(STEPS, request.param, [load()], FILES, timeout=900)


def output(step, status=0):
    assert step.status == status, step.stderr
    return step.stdout


def test_hold_times(steps):
    text = output(steps["holds"])
    count, longest = re.search(r"vmlinux`tasklist_lock +rw-release +(\d+) +(\d+)", text).groups()
    assert 1000 <= int(count) < 1010 and 0 < int(longest) < 60e9
    assert re.findall(r"\n  (\S+) +\n +value  -+ Distribution", text).count("rw-release") == 1


def test_a_sleeping_mutex_wait(steps):
    text = output(steps["terminal"])
    match = re.fullmatch(
        r"error -4\nblock (\d+) lockstat_load\n\n"
        r" {14}vmlinux`_*mutex_lock\S+\n {14}vmlinux`n_tty_read\+0x\w+\n"
        r"acquire 1 vmlinux`n_tty_read\nrelease 1\n\n",
        text,
    )
    assert match, text
    assert 300e6 <= int(match[1]) < 60e9


def test_spinning_locks_have_the_right_arguments(steps):
    text = output(steps["fight"])
    seen = {}
    for probe, detail, function, _ in map(str.split, text.strip().splitlines()):
        seen.setdefault(probe, set()).add((int(detail), function.removeprefix("vmlinux`")))

    def sides(probe, function):
        return {detail for detail, name in seen[probe] if function in name}

    for probe in "spin-acquire", "spin-release":  # the lock is held at both
        assert sides(probe, "") == sides(probe, "alloc_fd") == {1}, text
    for probe in "rw-acquire", "rw-release":
        assert (sides(probe, "setpgid"), sides(probe, "getpriority")) == ({1}, {2}), text
    assert sides("rw-spin", "setpgid") <= {0} and sides("rw-spin", "getpriority") <= {1}, text
    assert sides("rw-spin", "setpgid") | sides("rw-spin", "getpriority"), text
    assert sides("spin-spin", "") == sides("spin-spin", "_fd") == {0}, text
    assert sides("adaptive-spin", "") == sides("adaptive-spin", "fdget_pos") == {0}, text


def test_counts_are_exact_and_stacks_are_named_after_exit(steps):
    text = output(steps["count"])
    parts = [int(count) for count in re.findall(r"part \S+setpgid (\d+)", text)]
    assert sum(parts) == 5000, parts
    for inner, outer in [
        ("lockstat_load`join_own_group", "lockstat_load`main"),
        ("vmlinux`_raw_write_lock_irq", r"vmlinux`\w+setpgid"),
    ]:
        assert re.search(
            rf"\n {{14}}{inner}\+0x\w+\n {{14}}{outer}\+0x\w+\n {{13}}5000\n", text
        ), text


def test_the_kernel_and_the_process_compute_alike(steps):
    text = output(steps["in kernel"], 7)
    assert text.startswith("-3 -3 -4 4294967289 -24 from BEGIN 1 1\n[] [back]\n")
    assert text.split()[-3:] == ["-7", "-7", "10"]
    assert text == output(steps["in process"], 7)


def test_drops_are_counted(steps):
    def dropped(kind):
        return sum(map(int, re.findall(rf"dtrace: (\d+) {kind}drops", steps["drops"].stderr)))

    events = int(output(steps["drops"]))
    assert dropped("dynamic variable ") == events - 16
    assert events / 2 < dropped("aggregation ") <= events - 16
    assert events / 2 < dropped("") < events


def test_a_bad_address_costs_one_firing(steps):
    assert output(steps["fault"]) == "1\n"
    assert "invalid address (0x8) at -n: line 1, column 51" in steps["fault"].stderr


def test_interrupt_prints_and_a_second_spinlock_tracer_is_refused(steps):
    assert re.fullmatch(r"second 1\n0\nup\n\n  lockstat +\d+\n", output(steps["interrupt"]))
    assert "could deadlock" in steps["interrupt"].stderr


def test_nothing_stays_attached_after_a_kill(steps):
    assert output(steps["killed"]).split() == ["1", "0"]


def test_tracepoints_alone_give_the_contention_probes(steps):
    rows = dict(map(str.split, output(steps["tracepoints"]).strip().splitlines()))
    assert rows["adaptive-acquire-error"] == "-4" and int(rows["adaptive-block"]) >= 300e6
    assert output(steps["no hook"], 1) == ""
    for step in "tracepoints", "no hook":
        assert re.search("spin-acquire.* cannot fire.*still works: .*spin-spin", steps[step].stderr)


def test_pids_are_those_of_our_namespace(steps):
    pid, count = map(int, output(steps["namespace"]).split())
    assert pid == 2 and count >= 100


def test_without_privilege(steps):
    assert output(steps["unprivileged"], 1) == "5\n"
    assert re.search("tick-N still work.*\n.*sudo", steps["unprivileged"].stderr)


STORM = """
lockstat_load fight & fighter=$!
(while :; do lockstat_load terminal; ls -R /sys/kernel | wc; done >/dev/null) & churner=$!
dtrace -qn 'lockstat::: { @[probename, stack(), ustack(4)] = count(); @n[probename] = count();
        self->last[probename] = arg0 & 64; }
    lockstat:::*-spin { printf("%s", ""); }
    tick-1s { trunc(@, 50); } tick-60s { trunc(@, 1); printa("fired %s %@d\\n", @n); exit(0); }'
status=$?; kill $fighter $churner; exit $status
"""


@pytest.mark.parametrize("kernel", guest.KERNELS)
def test_a_minute_of_all_probes_under_load(kernel):
    scripts = {"setup": STEPS["setup"], "storm": STORM, "after": "sleep 2; date"}
    steps = guest.run_steps(scripts, kernel, [load()], timeout=1200)
    fired = dict(re.findall(r"fired (\S+) (\d+)", output(steps["storm"])))
    assert len(fired) >= 9 and int(fired["spin-acquire"]) > 10000, fired
    assert "vmlinux`" in steps["storm"].stdout and output(steps["after"])
