"""A runner's life: it obeys the judge's orders until its socket closes."""

import contextlib
import faulthandler
from pathlib import Path

import torch
from pydantic import TypeAdapter

from kernelgrove.runtime import host
from workers import gradients, models, sandbox
from workers.jobs import PROBLEM_FILE
from workers.runner import inductor, inspection
from workers.runner.calls import Caller
from workers.runner.messages import (
    Attach,
    Call,
    CheckWeights,
    ExtractSeed,
    Fault,
    Inspect,
    Load,
    Order,
    Precompile,
    Reply,
    Trace,
)
from workers.wire import Wire

ORDERS: TypeAdapter[Order] = TypeAdapter(Order)
COMPILER_ERRORS = {"CompileError", "CompilationError", "OutOfResources", "PTXASError", "BackendCompilerFailed"}


def serve(wire: Wire, shipped: Path) -> None:
    torch.set_grad_enabled(False)
    faulthandler.enable(all_threads=False)
    caller: Caller | None = None
    while True:
        try:
            order = ORDERS.validate_json(wire.line())
        except EOFError:
            return
        try:
            if isinstance(order, Attach):
                caller = Caller(order.task, shipped, wire.take_descriptors())
                sandbox.limit_file_size()
            reply = _obey(order, caller, wire, shipped)
        except Fault as fault:
            reply = Reply.model_validate({"status": fault.status, "reason": fault.reason[:20_000]})
        except gradients.Missing as missing:
            reply = Reply(status="wrong", reason=str(missing)[:20_000])
        except (Exception, SystemExit) as error:
            reply = _failure(error)
        wire.send(reply)
        if caller and caller.task.tight_memory and caller.device.queued and not reply.status:
            caller.device.trim()
        if caller and caller.device.queued and isinstance(order, Call | Trace):
            wire.spin()


def _obey(order: Order, caller: Caller | None, wire: Wire, shipped: Path) -> Reply:
    match order, caller:
        case Precompile(), _:
            host.precompile(order.header)
        case Inspect(), _:
            return inspection.inspect(order, shipped)
        case Load(), Caller():
            return caller.load(order)
        case Call(), Caller():
            with inductor.timings_between(lambda: _halt(wire)) if order.compiles else contextlib.nullcontext():
                return caller.call(order, announce=lambda: wire.send(Reply(queued=True)))
        case Trace(), Caller():
            return caller.trace(order.arguments)
        case CheckWeights(), Caller():
            return caller.check_weights()
        case ExtractSeed(), Caller():
            problem = (shipped / PROBLEM_FILE).read_text(encoding="utf-8")
            inputs = caller.inputs(order.arguments)
            return inductor.extract(problem, caller.model, caller.forward, inputs, caller.task.gradients)
    return Reply()


def _halt(wire: Wire) -> None:
    wire.send(Reply(halted=True))
    wire.line()


def _failure(error: BaseException) -> Reply:
    kinds = {kind.__name__ for kind in type(error).__mro__}
    from_compiler = kinds & COMPILER_ERRORS or "PassManager::run failed" in str(error)
    reason = models.explain(error, "kernel.py", lines=40).encode(errors="replace").decode()
    return Reply(status="compile_error" if from_compiler else "crashed", reason=reason[:20_000])
