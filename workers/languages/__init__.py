"""Each language is one module that can watch its own launches and read a cell from the code they run."""

from workers.languages import cpp, cuda, sycl, triton
from workers.languages.launch import Watcher

WATCHERS: tuple[Watcher, ...] = (triton.watch, cuda.watch, sycl.watch, cpp.watch)
