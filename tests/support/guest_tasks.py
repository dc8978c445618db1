"""What a guest's own /proc says of its tasks, and how a listing by `ps` differs from that."""
import re
from collections import namedtuple

Task = namedtuple("Task", "pid comm state stack")


def read_truth(data):
    """The output of `sleepers truth`, by tid."""
    fields = data.decode().split("\0")
    tasks = {}
    for folder, stat, stack in zip(fields[0::3], fields[1::3], fields[2::3]):
        if stat:
            _, _, pid, _, tid = folder.split("/")
            comm, state = re.match(r"\d+ \((.*)\) (\S) ", stat, re.S).groups()
            frames = re.findall(r"^\[<\w+>\] ([^+\s]+)\+", stack, re.M)
            tasks[int(tid)] = Task(int(pid), comm, state, frames)
    return tasks


def read_listing(result):
    """The result of `ps --stacks --json` in the same form, with the kernel's frames alone."""
    tasks = {task["guest_tid"]: Task(task["guest_pid"], task["guest_comm"], task["state"],
                                     task["stack"][:task["kernel_frames"]])
             for task in result["tasks"]}
    assert len(tasks) == len(result["tasks"]), "a task is listed twice"
    return tasks
