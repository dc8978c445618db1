"""What a guest's own /proc says of its tasks, and how a listing by `ps` differs from that."""
import re
from collections import namedtuple

Task = namedtuple("Task", "pid comm state stack")


def read_truth(data):
    """The output of `sleepers truth`: by tid, each task and its counts of context switches."""
    fields = data.decode().split("\0")
    tasks = {}
    for folder, stat, stack, status in zip(*(fields[at::4] for at in range(4))):
        if stat and status:
            _, _, pid, _, tid = folder.split("/")
            comm, state = re.match(r"\d+ \((.*)\) (\S) ", stat, re.S).groups()
            frames = re.findall(r"^\[<\w+>\] ([^+\s]+)\+", stack, re.M)
            tasks[int(tid)] = (Task(int(pid), comm, state, frames),
                               re.findall(r"ctxt_switches:\s*(\d+)", status))
    return tasks


def read_listing(result):
    """The result of `ps --stacks --json` in the same form, with the kernel's frames alone."""
    tasks = {task["guest_tid"]: Task(task["guest_pid"], task["guest_comm"], task["state"],
                                     task["stack"][:task["kernel_frames"]])
             for task in result["tasks"]}
    assert len(tasks) == len(result["tasks"]), "a task is listed twice"
    return tasks
