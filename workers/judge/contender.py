"""One runner with its arena: a kernel, whose every call is checked, or a baseline."""

import functools
import time
from collections.abc import Sequence

from kernelgrove.verdict import OutputError
from workers.judge.arena import Arena
from workers.judge.bench import Bench
from workers.judge.draws import Draw
from workers.judge.runners import Allowance
from workers.judge.timing import Sample
from workers.judge.tolerance import Comparison
from workers.runner.messages import Attach, Call, CheckWeights, Fault, Load, Proceed, Reply, Settle, Timing, Trace

LATE_MS = 0.01
HOST_STEP_MS = 0.2
MAX_PATIENCE_SECONDS = 0.1
UNJOINED = (
    "work on another stream was still running when forward's own had finished: make the current stream wait for it"
)


class Contender:
    def __init__(
        self, bench: Bench, slots: int = 1, trusted_arena: Arena | None = None, one_queue: bool = False
    ) -> None:
        self.bench = bench
        self.trusted = trusted_arena is not None
        self.runner = bench.runners.spawn("baseline" if self.trusted else "kernel", bench.runner_bytes, one_queue)
        self._arena, self._slots = trusted_arena, slots
        self.allowance = Allowance(0)
        self.loads = 0
        self.last_serial = -1
        """Of the newest draw that the runner has seen."""
        self.interpreted = False
        self._closest: dict[str, Comparison] = {}
        self._passed = 0
        self._call_limit = self._patience = 0.0
        self._host_ran_ahead = False

    @property
    def arena(self) -> Arena:
        assert self._arena
        return self._arena

    @property
    def errors(self) -> tuple[OutputError, ...]:
        return tuple(closest.error for closest in self._closest.values() if closest.error)

    def load(self, order: Load, timeout: float) -> tuple[Draw, Reply]:
        """Load, and make the first call, which compiles. Only Inductor's timings take turns, so many run at once."""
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
        first = Call(arguments=(draw.inputs.skeleton,), compiles=order.what not in ("kernel", "eager", "idle"))
        reply = self.bench.between_turns(lambda: self.runner.ask(first, self.allowance))
        proceed = functools.partial(self.runner.ask, Proceed(), self.allowance)
        while first.compiles and reply.halted:
            self.bench.turn(proceed, [self.runner])
            reply = self.bench.between_turns(proceed)
        first_call = self.allowance.spent - loading
        self._call_limit, self._patience = 10 + 20 * first_call, min(first_call, MAX_PATIENCE_SECONDS)
        return draw, reply

    def _first_inputs(self) -> Draw:
        layout = self.bench.task.layout.model_copy(update={"slots": self._slots})
        self._arena = self._arena or Arena(self.bench.device, layout, self.bench.reference)
        self.arena.open_gate()  # An earlier variant may have failed with work still held behind it.
        draw = self.unseen()
        self._reveal([draw])
        return draw

    def unseen(self) -> Draw:
        draw = self.bench.pool.after(self.last_serial)
        self.last_serial = draw.serial
        return draw

    def call_guarded(self, draw: Draw) -> None:
        """One untimed call, on poisoned buffers with guard bands. Like all that follow, only in a turn."""
        self.bench.relieve()
        self._reveal([draw])
        reply = self.step(Call(arguments=(draw.inputs.skeleton,), guarded=True))
        self.check([draw], reply)
        self._patience = min(reply.timings[0].host_ms / 1e3, MAX_PATIENCE_SECONDS)

    def call(self, draws: Sequence[Draw], sealed: bool = True, placement: int | None = None) -> Sample:
        """One timed round. Only a `sealed` one bounds the runner's claim; on a GPU it takes 2 ms longer.

        Where its tensors lie changes a GPU kernel's time by up to 1%. Rounds with a rising `placement` sample that.
        """
        self._settle()
        self.bench.relieve()
        arguments = tuple(draw.inputs.skeleton for draw in draws)
        if self.bench.gated:
            slots = 1 if placement is None else self.arena.layout.slots
            order = Call(
                arguments=arguments,
                ticket=self.arena.next_ticket(),
                first_slot=(placement or 0) % slots,
                kept_results=max(slots - 2, 0),  # Outputs then repeat one round sooner than inputs: all pairs occur.
            )
            reply, wall_ms = self._call_behind_gate(draws, order, sealed)
        else:
            self._reveal(draws, flush=True)
            began = time.perf_counter()
            reply = self.step(Call(arguments=arguments))
            wall_ms = 1e3 * (time.perf_counter() - began)
        self.check(draws, reply)
        self._settle()
        timings = reply.timings
        claimed_ms = sum(timing.time_ms for timing in timings) / len(timings)
        bounds = sealed or not self.bench.gated
        return Sample(claimed_ms, wall_ms, timings[0].host_ms, self._late_ms(timings[0]), len(draws), bounds)

    def _settle(self) -> None:
        """Memory that this runner frees would slow the next timed call, its own or another's."""
        if self.bench.gated and self.bench.task.tight_memory:
            self.step(Settle())

    def _call_behind_gate(self, draws: Sequence[Draw], order: Call, sealed: bool) -> tuple[Reply, float]:
        """The host queues the calls first, so launch overhead is on neither clock. Sealed inputs come later."""
        if not sealed:
            self._reveal(draws, order.first_slot)
        self.runner.resume()
        self.runner.send(order)
        # A kernel that waits for the device never finishes queueing. Then the gate opens anyway.
        early = self.runner.poll(0.005 + 2 * len(draws) * self._patience, self.allowance)
        if early and not early.queued:
            raise Fault("invalid", "the runner answered before the judge had let its calls start")
        if sealed:
            self._reveal(draws, order.first_slot, flush=True)
        began = time.perf_counter()
        self.arena.open_gate()
        reply = self.runner.reply(self.allowance, self._call_limit)
        if sealed:
            # The clock runs until the judge holds the outputs, so answering early gains nothing.
            self.arena.take_outputs(len(draws), whole=not self.bench.task.tight_memory)
            self.bench.device.synchronize()
        self._host_ran_ahead = early is not None
        return reply, 1e3 * (time.perf_counter() - began)

    def _reveal(self, draws: Sequence[Draw], first_slot: int = 0, flush: bool = False) -> None:
        self._host_ran_ahead = False
        self.arena.reveal(draws, first_slot)
        if flush:
            self.bench.device.flush_cache()
        self.bench.device.synchronize()

    def _late_ms(self, timing: Timing) -> float:
        """Where the device waits for the host, the host's own step from one mark to the next is not lateness."""
        return timing.late_ms if self._host_ran_ahead else max(timing.late_ms - HOST_STEP_MS, 0)

    def step(self, order: Call | Trace | CheckWeights | Settle) -> Reply:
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
                    raise Fault("wrong", self._explain(found.reason, draw, self._late_ms(timing)))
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
