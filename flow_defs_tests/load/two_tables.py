"""For a pipeline `p` that fills the tables `a` and `b`, and loses some of it."""

import pytest

ID = {"id": "int"}
ITEM = {"id": "int", "name": "string"}
on_delta = pytest.mark.parametrize("anywhere", ["delta"], indirect=True)


def deliver(box, number):
    box.put(f"p/{number}.csv", f"id\n{number}\nbad\n")
    box.load("p")


def run_until_skipped(box, name):
    while (result := box.run(name)).status == "succeeded":
        pass
    assert result.status == "skipped", result.error


def assert_whole(box, *numbers):
    run_until_skipped(box, "p")
    assert box.column("a", "id") == box.column("b", "id") == list(numbers)
    assert sorted(error["file"] for error in box.errors("p")) == [f"p/{number}.csv" for number in numbers]
