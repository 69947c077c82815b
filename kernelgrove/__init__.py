"""Kernelgrove's records. Kernels import `kernelgrove.runtime`, which alone here needs torch."""

from kernelgrove.errors import InputError
from kernelgrove.hardware import Hardware
from kernelgrove.kernel import Kernel
from kernelgrove.problem import Problem
from kernelgrove.search import Budget, SearchSummary
from kernelgrove.verdict import Verdict

__all__ = ["Budget", "Hardware", "InputError", "Kernel", "Problem", "SearchSummary", "Verdict"]
