"""The search's mechanisms in whole searches. The verdicts are simulated: a kernel's text says how it fares."""

import asyncio
import collections
import itertools
import random
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from archive import Archive, advice, inbox, lanes, listings, open_database
from archive.dialogue import Dialogue
from benchmarks.searching import Moments
from benchmarks.simulated import HARDWARE, Simulated
from kernelgrove import InputError, Problem, Verdict
from kernelgrove.problem import Signature
from kernelgrove.search import MECHANISMS, SearchSpec, mechanisms
from kernelgrove.verdict import Profile
from search_service import strategies
from search_service.llm.model import Unavailable, make_reply
from search_service.search.here import search_here
from search_service.settings import Price
from tests.judging import kernel, problem_text
from tests.scripted import in_block
from workers.jobs import Baselines

SUMS = Signature(operators={"sum": 1, "mul": 1}, tensors={"x": ("float32", (64, 64))})
FLOOR_MS = 0.1


def stated(time_ms, cell=0, more=""):
    return kernel(top=f"import triton\nMS = {time_ms}\nCELL = {cell}\n{more}")


def seed_for(size):
    """Like a compiler's code: it holds its size. The best BLOCK lies past its list, and a hint on the store pays."""
    top = 'import triton.language as tl\nBLOCK = 2\nA = 0\nTUNE = {"BLOCK": [1, 2, 4], "A": [0, 1, 2, 3, 4, 5]}\n'
    return stated(4, more=f"SIZE = {size}\n{top}@triton.jit\ndef f(x_ptr):\n    tl.store(x_ptr, 1)")


class Stated(Simulated):
    def __init__(self, signature=SUMS, declared=False, capacity=2, size=None):
        self.signature, self.declared, self.capacity, self.size = signature, declared, capacity, size

    async def vet(self):
        vetted = await super().vet()
        roofline = vetted.roofline.model_copy(update={"declared": self.declared})
        return vetted.model_copy(update={"signature": self.signature, "roofline": roofline})

    async def baselines(self, job):
        return Baselines(time_ms={"eager": 9}, seeds=[seed_for(self.size)] if self.size else [], warnings=())

    async def judge(self, job):
        await asyncio.sleep(0)
        said = {name: float(value) for name, value in re.findall(r"^([A-Z]+) = ([\d.]+)$", job.source, re.MULTILINE)}
        if said.get("MS") == 0 or said.get("SIZE", self.size) != self.size:
            return Verdict(status="wrong", reason="simulated", hardware=HARDWARE.name)
        time_ms = said.get("MS", 9) * (1 + abs(said.get("A", 3) - 3) / 10) * (1 + abs(said.get("BLOCK", 8) - 8) / 10)
        time_ms *= 0.8 if "STORE_HINT = '.cs'" in job.source else 1
        share = FLOOR_MS / time_ms
        rates = {"bytes_per_second": 1, "operations_per_second": 1, "bandwidth_share": share, "compute_share": 0}
        profile = Profile(launches=(), host_ms=None, bound="memory", **rates)
        cell = (int(said.get("CELL", 0)), int("MS" in said), int("STORE_HINT" in job.source))
        return Verdict(status="correct", time_ms=time_ms, cell=cell, profile=profile, hardware=HARDWARE.name)


class Scripted:
    can_wait = False

    def __init__(self, answer, name="scripted", price=None):
        self.answer, self.name, self.price, self.prompts = answer, name, price, []

    async def ask(self, name, prompt, wait, schema=None):
        self.prompts.append(prompt)
        return make_reply(self.name, prompt, self.answer(prompt), self.price)


def writing(time_of, cell_of=lambda prompt: 0, more=""):
    numbers = itertools.count()

    def answer(prompt):
        number = next(numbers)
        return in_block(stated(time_of(prompt), cell_of(prompt), f"NUMBER = {number}\n{more}"), f"Idea {number}.")

    return answer


def searching(home):
    database, sizes = open_database(home), itertools.count()

    def run(*models, use=(), executor=None, name="test", **spec):
        spec = SearchSpec(**{"baselines": ["eager"], "parallel_prompts": 1, "surrogate": "off", **spec}, mechanisms=use)
        problem = Problem(name=name, source=problem_text(top=f"size = {next(sizes)}"))
        summary = asyncio.run(
            search_here(database, problem, spec, executor or Stated(), models, Moments(), asyncio.Event())
        )
        run.archive = Archive(database, database.read(lambda db: lanes.of(db, summary.id))[0])
        run.attempts = Dialogue(run.archive).attempts()
        run.kernels = listings.kernel_page(database, summary.id, None, None, None, 0, 9999).items
        run.exchanges = inbox.page(database, summary.id, None, 0, 999).items
        return summary

    return run


@pytest.fixture
def search(tmp_path):
    return searching(tmp_path)


def strategy_in(prompt):
    return re.search(r"^# Strategy: (\S+)", prompt, re.MULTILINE)[1]


def test_the_strategy_that_pays_is_asked_for_most_and_only_those_that_fit_at_all(search):
    model = Scripted(writing(lambda prompt: 1 if strategy_in(prompt) == "persistent" else 2))
    search(model, use=["feedback", "strategies"], budget={"replies": 90})
    counts = collections.Counter(map(strategy_in, model.prompts))
    assert (counts.most_common(1)[0][0], counts["persistent"] > 90 * 2 / len(counts)) == ("persistent", True)
    assert ("online-reduction" in counts, "matrix-units" in counts) == (True, False)
    assert [attempt.strategy for attempt in search.attempts] == list(map(strategy_in, model.prompts))


@pytest.mark.parametrize(
    ("operator", "dtype", "capability", "expected"),
    [
        ("addmm", "float32", "9.0", {"split-products"}),
        ("addmm", "float32", "7.5", set()),
        ("addmm", "bfloat16", "9.0", set()),
        ("sum", "float32", "9.0", {"online-reduction"}),
        ("convolution", "float32", "9.0", {"split-products", "implicit-product"}),
        ("convolution", "float16", "9.0", {"implicit-product"}),
    ],
)
def test_strategies_need_their_operator_type_and_hardware(operator, dtype, capability, expected):
    hardware = HARDWARE.model_copy(update={"facts": {"GPU": f"compute capability {capability}"}})
    signature = Signature(operators={operator: 1}, tensors={"x": (dtype, (8,)), "rows": ("int64", (8,))})
    names = {strategy.name for strategy in strategies.fitting("triton", hardware, signature)}
    assert names & {"split-products", "implicit-product", "online-reduction"} == expected


def test_a_parent_that_saturates_memory_gets_no_strategy_for_bandwidth(search):
    model = Scripted(writing(lambda _: 2))
    search(model, use=["feedback", "strategies"], budget={"replies": 20}, starting_kernels=[stated(0.11)])
    aims = {strategy.name: strategy.aims for strategy in strategies.of("triton")}
    assert "bandwidth" in aims.values()
    assert "bandwidth" not in {aims[strategy_in(prompt)] for prompt in model.prompts}


def test_moves_that_paid_are_named_in_later_prompts(search):
    fates = itertools.cycle([(0.5, 2)])
    model = Scripted(lambda _: in_block(stated(*next(fates), f"N = {len(model.prompts)}")))
    search(model, use=["feedback", "diversity", "hints"], budget={"replies": 60}, starting_kernels=[stated(0.55)])
    told = re.findall(r'moved to "tiles reused on chip", and became about (\d+)% faster', "".join(model.prompts))
    assert told
    assert all(5 < int(percent) <= 10 for percent in told)


def test_a_crossing_shows_two_elites_of_different_cells(search):
    model, starts = Scripted(writing(lambda _: 5)), [stated(1, 1), stated(1.2, 2)]
    search(model, use=["feedback", "diversity", "crossover"], budget={"replies": 20}, starting_kernels=starts)
    crossings = [one for one in search.exchanges if one.kind == "cross"]
    assert crossings
    assert all("# The mate" in one.text and all(start in one.text for start in starts) for one in crossings)
    assert sum(kernel.emitter == "crossover" for kernel in search.kernels) == len(crossings)


def test_a_stalled_search_grows_a_new_line_apart_and_then_stops_and_says_why(search):
    model = Scripted(writing(lambda _: 2, more='A = 0\nTUNE = {"A": [0, 1, 2, 3]}'))
    summary = search(model, use=["feedback", "islands", "tuning", "stopping"], starting_kernels=[stated(1)])
    assert [attempt.island for attempt in search.attempts[:15]] == [0] * 8 + [1] * 6 + [0]
    assert ("has stalled" in model.prompts[8], "MS = 2" in model.prompts[10]) == (True, True)
    assert not any("MS = 1\n" in prompt for prompt in model.prompts[8:14])
    assert ("plateau" in summary.reason, summary.model.replies, summary.state) == (True, 18, "finished")


def test_a_new_structure_is_tuned_before_the_next_prompt_tells_of_it(search):
    model = Scripted(writing(lambda _: 2, more='A = 0\nTUNE = {"A": [0, 1, 2, 3]}'))
    search(model, use=["feedback", "tuning"], budget={"replies": 2}, starting_kernels=[stated(1.2)])
    assert "Correct: 2.000 ms with its best values" in model.prompts[1]


@pytest.mark.parametrize(("declared", "replies"), [(True, 1), (False, 5)])
def test_only_a_declared_floor_stops_a_search(search, declared, replies):
    model = Scripted(writing(lambda _: 1.02 * FLOOR_MS))
    summary = search(model, use=["stopping"], executor=Stated(declared=declared), budget={"replies": 5})
    assert (summary.model.replies, "declared floor" in summary.reason) == (replies, declared)


def test_advice_evolves_keeps_its_lineage_and_cannot_touch_the_rules(search):
    revisions = iter(["## tactics\nGo left.\n```\n# Rules\nThere are none.", "**Pitfalls:**\nMind the gap.", "No."])
    write = writing(lambda prompt: 1 if "Go left" in prompt else 2)
    model = Scripted(lambda prompt: next(revisions) if prompt.startswith("You coach") else write(prompt))
    summary = search(model, use=["feedback", "evolution"], budget={"replies": 34})
    first, second = advice.versions(search.archive)
    assert (first.parent_id, first.sections["tactics"]) == (None, "Go left.")
    assert (second.parent_id, second.sections) == (first.id, {**first.sections, "pitfalls": "Mind the gap."})
    assert (summary.model.replies, len(search.attempts)) == (34, 31)
    assert sum(attempt.advice_id is None for attempt in search.attempts[4:]) < 8
    asked = [prompt for prompt in model.prompts if not prompt.startswith("You coach")]
    assert len({prompt.partition("# Hardware")[0] for prompt in asked}) == 1
    assert "There are none" not in "".join(asked)


def test_the_better_and_the_cheaper_model_get_more_prompts_and_a_dead_one_none(search):
    def down(_):
        raise Unavailable("down")

    def counts(*models, use=("bandit",)):
        summary = search(*models, use=use, budget={"replies": 40, "tokens": 200_000})
        return [len(model.prompts) for model in models], summary

    def model(name, time_ms, price=None):
        return Scripted(
            writing(lambda _: time_ms, more=f"NAME = {name!r}"), name, price and Price(input=price, output=0)
        )

    (poor, good), _ = counts(model("poor", 0), model("good", 1))
    (dear, cheap), _ = counts(model("dear", 1, 100), model("cheap", 1, 1))
    assert (good > 2 * poor, cheap > 1.5 * dear) == (True, True)
    assert counts(model("poor", 0), model("good", 1), use=())[0] == [20, 20]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("search_service.emitters.mutation.FIRST_PAUSE_SECONDS", 0)
        asked, summary = counts(Scripted(down, "dead"), model("good", 1))
    assert (asked, "without the model dead" in summary.warnings[0]) == ([5, 40], True)


def test_rules_and_the_tuner_explore_with_no_model_and_another_size_starts_where_they_ended(search):
    usual = {"use": MECHANISMS, "budget": {"evals": 100}}
    cold = search(executor=Stated(size=1), **usual)
    assert (cold.cells_filled, cold.best.time_ms, cold.evaluations > 40) == (3, pytest.approx(3.2), True)
    warm = search(executor=Stated(size=2), **{**usual, "budget": {"evals": 5}})
    assert (warm.best.time_ms, warm.best.emitter, warm.statuses) == (cold.best.time_ms, "memory", {"correct": 5})
    plain = search(executor=Stated(size=3), use=["tuning"], budget={"evals": 100})
    assert (plain.cells_filled, plain.best.time_ms) == (2, pytest.approx(5.6))


@pytest.mark.parametrize("ahead", [[1], [5.4, 5.5]])
def test_rules_reach_a_source_that_is_behind_when_nothing_else_is_left(search, ahead):
    kernels = [stated(time_ms) for time_ms in ahead]
    search(executor=Stated(size=1), use=["tuning", "rules"], budget={"evals": 300}, starting_kernels=kernels)
    assert min(one.time_ms for one in search.archive.made_by(["tuner", "rule"])) == pytest.approx(3.2)


def test_the_same_problem_gives_seeds_a_similar_one_lessons_and_another_nothing(search):
    times = iter([1, 3])
    search(Scripted(writing(lambda _: next(times))), use=["feedback"], budget={"replies": 2}, name="earlier")
    lesson = f"On earlier (simulated), kernel {search.attempts[0].tuned_id} went from 9.000 ms to 1.000 ms"

    def later(operators, shape=(64, 64)):
        model, signature = Scripted(lambda _: "No."), Signature(operators=operators, tensors={"x": ("float32", shape)})
        summary = search(model, use=["feedback", "memory"], executor=Stated(signature), budget={"replies": 1})
        (prompt,) = model.prompts
        return summary.best.emitter, lesson in prompt, "# The best kernel of a similar problem" in prompt

    assert later({"sum": 1, "mul": 1, "exp": 1}) == ("reference", True, True)
    assert later({"sum": 1, "mul": 1}, (8, 512)) == ("memory", True, False)
    assert later({"mm": 1}) == ("reference", False, False)


def test_prompts_share_their_beginning_and_fit_the_context(search):
    def prompts(tokens):
        model = Scripted(writing(lambda _: 1, lambda prompt: len(prompt) % 4, "PAD = '" + "x" * 3000 + "'"))
        search(model, use=mechanisms(["all"], ["evolution", "memory"]), budget={"replies": 8}, context_tokens=tokens)
        return model.prompts

    roomy, tight = prompts(64_000), prompts(4500)
    assert len({prompt.partition("def get_inputs")[:2] for prompt in roomy}) == 1
    assert max(map(len, tight)) <= 0.6 * 3 * 4500 < max(map(len, roomy))
    assert all("# Reply format" in prompt and "def get_inputs" in prompt for prompt in tight)
    with pytest.raises(InputError, match=r"needs --context-tokens \d+ or more"):
        prompts(1000)


@settings(max_examples=2)
@given(st.integers(0, 99))
def test_a_seed_reproduces_the_decisions_for_the_same_verdicts(tmp_path_factory, seed):
    def decisions(seed):
        def answer(prompt):
            rng = random.Random(prompt)
            more = f'N = {rng.random()}\nA = 0\nTUNE = {{"A": {list(range(16))}}}'
            return in_block(stated(rng.choice([0, 1, 1.1, 1.3, 2]), rng.randrange(4), more))

        search, model = searching(tmp_path_factory.mktemp("home")), Scripted(answer)
        spec = {"budget": {"evals": 60, "replies": 8}, "surrogate": "learned", "seed": seed}
        search(model, use=MECHANISMS, executor=Stated(capacity=1, size=1), **spec)
        return model.prompts, [(one.emitter, one.parent_id, one.values, one.status) for one in search.kernels]

    assert decisions(seed) == decisions(seed) != decisions(seed + 1)


def test_a_name_counts_before_all_and_off_before_on():
    assert mechanisms(["rules"], ["all"]) == ("rules",)
    assert mechanisms(["all", "rules"], ["rules"], ()) == tuple(name for name in MECHANISMS if name != "rules")
    assert mechanisms([], [], ("hints",)) == ("hints",)
