"""One runner with its arena: a kernel, whose every call is checked, or a baseline."""

import time
from collections.abc import Sequence

from kernelgrove.verdict import OutputError
from workers.judge.arena import Arena
from workers.judge.bench import Bench
from workers.judge.draws import Draw
from workers.judge.runners import Allowance
from workers.judge.timing import Sample
from workers.judge.tolerance import Comparison
from workers.runner.messages import Attach, Call, CheckWeights, Fault, Load, Reply, Trace

LATE_MS = 0.01
UNJOINED = (
    "work on another stream was still running when forward's own had finished: make the current stream wait for it"
)


class Contender:
    def __init__(self, bench: Bench, slots: int = 1, trusted_arena: Arena | None = None) -> None:
        self.bench = bench
        self.trusted = trusted_arena is not None
        self.runner = bench.runners.spawn("baseline" if self.trusted else "kernel", bench.runner_bytes)
        self._arena, self._slots = trusted_arena, slots
        self.allowance = Allowance(0)
        self.loads = 0
        self.last_serial = -1
        """Of the newest draw that the runner has seen."""
        self.interpreted = False
        self._closest: dict[str, Comparison] = {}
        self._passed = 0
        self._call_limit = self._patience = 0.0

    @property
    def arena(self) -> Arena:
        assert self._arena
        return self._arena

    @property
    def errors(self) -> tuple[OutputError, ...]:
        return tuple(closest.error for closest in self._closest.values() if closest.error)

    def load(self, order: Load, timeout: float) -> tuple[Draw, Reply]:
        """Load, and make the first call, which compiles: neither takes a turn, so many runners do this at once."""
        self.allowance, self._closest, self._passed = Allowance(timeout), {}, 0
        draw = self.bench.turn(self._first_inputs)
        if not self.loads:
            task = self.bench.task.model_copy(update={"layout": self.arena.layout})
            try:
                self.runner.ask(Attach(task=task), Allowance(600), self.arena.descriptors)
            except Fault as fault:
                raise RuntimeError(f"a runner could not start: {fault.reason}") from None
        self.loads += 1
        self.interpreted = self.runner.ask(order, self.allowance).interpreted
        loading = self.allowance.spent
        reply = self.runner.ask(Call(arguments=(draw.inputs.skeleton,)), self.allowance)
        first_call = self.allowance.spent - loading
        self._call_limit, self._patience = 10 + 20 * first_call, min(first_call, 0.05)
        return draw, reply

    def _first_inputs(self) -> Draw:
        layout = self.bench.task.layout.model_copy(update={"slots": self._slots})
        self._arena = self._arena or Arena(self.bench.device, layout, self.bench.reference)
        self.arena.open_gate()  # An earlier variant may have failed with work still held behind it.
        draw = self.unseen()
        self.arena.reveal([draw])
        self.bench.device.synchronize()
        return draw

    def unseen(self) -> Draw:
        draw = self.bench.pool.after(self.last_serial)
        self.last_serial = draw.serial
        return draw

    def call(self, draws: Sequence[Draw], guarded: bool = False) -> Sample:
        """One round, in a turn. A guarded one is not for timing."""
        device, arena, runner = self.bench.device, self.arena, self.runner
        self.bench.relieve()
        gated = device.queued and not guarded
        arena.ticket += 1
        arguments = tuple(draw.inputs.skeleton for draw in draws)
        order = Call(arguments=arguments, ticket=arena.ticket if gated else None, guarded=guarded)
        early = None
        if gated:
            # The host queues the calls before their inputs exist, so launch overhead is on neither clock.
            # A kernel that waits for the device never finishes queueing; then the gate opens anyway.
            runner.resume()
            runner.send(order)
            early = runner.poll(0.005 + 2 * len(draws) * self._patience, self.allowance)
        arena.reveal(draws)
        if not guarded:
            device.flush_cache()
        device.synchronize()
        with runner.awake():
            began = time.perf_counter()
            if gated:
                arena.open_gate()
            else:
                runner.send(order)
            reply = early if early and not early.queued else runner.reply(self.allowance, self._call_limit)
            wall_ms = 1e3 * (time.perf_counter() - began)
        self.check(draws, reply)
        timings = reply.timings
        # With a kernel that waits for the device, the host's time holds our own patience: it must not feed back.
        if early or not gated:
            self._patience = min(max(timing.host_ms for timing in timings) / 1e3, 0.25)
        claimed_ms = sum(timing.time_ms for timing in timings) / len(timings)
        return Sample(claimed_ms, wall_ms, timings[0].host_ms, timings[0].late_ms, len(draws))

    def step(self, order: Trace | CheckWeights) -> Reply:
        with self.runner.awake():
            self.runner.send(order)
            return self.runner.reply(self.allowance, self._call_limit)

    def check(self, draws: Sequence[Draw], reply: Reply) -> None:
        if len(reply.timings) != len(draws):
            raise Fault("invalid", "the runner's account of its calls was tampered with")
        if self.trusted:
            return
        for slot, (draw, timing) in enumerate(zip(draws, reply.timings, strict=True)):
            for expected, found in zip(draw.expected, self.arena.compare(slot, draw, timing.orders), strict=True):
                closest = self._closest.get(expected.name)
                if closest is None or found.closeness > closest.closeness:
                    self._closest[expected.name] = found
                if found.reason:
                    raise Fault("wrong", self._explain(found.reason, draw, timing.late_ms))
            self._passed += draw.variant is None

    def _explain(self, reason: str, draw: Draw, late_ms: float) -> str:
        if draw.variant:
            reason = f"on the input variant `{draw.variant.label}`, {reason} ({draw.variant.remedy})"
        elif self._passed:
            reason = f"on the problem's own inputs, after {self._passed} right calls, {reason}"
            reason += "; look for a race, for work on another stream or thread, or for state kept between calls"
        else:
            reason = f"on the problem's own inputs, {reason}"
        if self.interpreted and any(place.dtype == "bfloat16" for place in self.arena.layout.inputs.places):
            reason += "; Triton's interpreter is itself unreliable in bfloat16, so check this kernel on a GPU"
        return f"{reason}; also, {UNJOINED}" if late_ms > LATE_MS else reason

    def close(self) -> None:
        self.runner.close()
        if self._arena and not self.trusted:
            self.bench.turn(self._arena.release)
