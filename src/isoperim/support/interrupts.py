"""Work that has something to hand back after Ctrl-C says so, and the process then waits for it."""

import threading

salvaging = threading.Event()
