"""What `dependents: clear` has done, or `fail` has prevented, outlasts corrections, chains and recoveries."""

import deltalake
import pytest

from flow_defs_tests.deliveries.senders import FORGIVING, send, shown

MEMBER = {"id": "int", "plan": "string"}
KEYS = {"entity": ["id"], "relation": ["id", "plan"], "dataset": None}
CLEARED = {"entity": "1, 2,B", "relation": "2,B", "dataset": "1, 2,B"}
SOURCE = {"read": "incremental", "order": ["day", "version"], "delivery": ["day"]}


def define_plans(box, mode="snapshot", dependents="clear"):
    output = {"target": "plan", "mode": mode, "dependents": dependents}
    runtime = {"errors": {"max_deleted_percent": 100}} if mode == "snapshot" else {}
    source = SOURCE if mode == "snapshot" else SOURCE | {"delivery": "file"}
    box.target("plan", {"code": "string"}, ["code"])
    box.pipeline("plans", {"code": "string"}, output, "plans/{day:d}_v{version:d}.csv", source, runtime=runtime)


def define_members(box, kind="dataset", source=SOURCE, runtime=None, **output):
    box.target("m", MEMBER, KEYS[kind], kind=kind, references={"plan": "plan"})
    box.pipeline("ms", MEMBER, {"target": "m"} | output, "ms/{day:d}_v{version:d}.csv", source, runtime=runtime or {})


def plans(box, name, codes):
    send(box, f"plans/{name}.csv", codes, header="code")
    return box.run("plans")


def members(box, name, rows):
    send(box, f"ms/{name}.csv", rows, header="id,plan")
    return box.load("ms")


def start(box):
    plans(box, "1_v1", "A B")
    members(box, "2_v1", "1,A 2,B")


def recover(box, **pipelines):
    for table in pipelines:
        box.drop(table)
    for pipeline in pipelines.values():
        box.ask("recover", pipeline)
    for pipeline in pipelines.values():
        box.load_all(pipeline)


def rows(box, table="m"):
    return " ".join(sorted(shown(box, table).split()))


@pytest.mark.parametrize("kind", KEYS)
@pytest.mark.parametrize(("mode", "removal"), [("snapshot", "3_v1"), ("snapshot", "1_v2"), ("overwrite", "3_v1")])
def test_a_lost_table_is_cleared_again_however_the_entity_went(box, kind, mode, removal):
    define_plans(box, mode)
    define_members(box, kind)
    start(box)
    plans(box, removal, "B")
    plans(box, "4_v1", "B C")
    for lost in ({"m": "ms"}, {"plan": "plans", "m": "ms"}):
        recover(box, **lost)
        assert rows(box) == CLEARED[kind]


@pytest.mark.parametrize("kind", KEYS)
def test_a_recovery_tells_the_references_from_before_and_after_a_key_came_back(box, kind):
    define_plans(box)
    define_members(box, kind)
    start(box)
    plans(box, "3_v1", "B")
    plans(box, "4_v1", "A B")
    members(box, "5_v1", "3,A")
    for lost in ({"plan": "plans"}, {"m": "ms"}):
        recover(box, **lost)
        assert rows(box) == f"{CLEARED[kind]} 3,A"


def test_an_entity_is_recovered_past_the_time_when_it_lacked_a_key(box):
    define_plans(box, dependents="fail")
    define_members(box, "relation")
    for day, codes in enumerate(("A B", "B", "A B")):
        plans(box, f"{day}_v1", codes)
    members(box, "4_v1", "1,A")
    recover(box, plan="plans")
    assert (rows(box, "plan"), rows(box)) == ("A B", "1,A")


@pytest.mark.parametrize("is_noticed", [True, False])
def test_no_entity_goes_while_what_may_refer_to_it_is_lost(box, is_noticed):
    define_plans(box, dependents="fail")
    define_members(box, "relation")
    start(box)
    box.drop("m")
    if is_noticed:
        box.ask("recover", "ms")
    assert "before it is recovered" in plans(box, "3_v1", "B").error
    box.ask("recover", "ms")
    box.load_all("ms")
    assert "dependents: clear" in box.run("plans").error
    assert (rows(box, "plan"), rows(box)) == ("A B", "1,A 2,B")


def test_no_entity_goes_while_a_lost_file_of_its_referrer_is_not_back(box):
    define_plans(box, dependents="fail")
    define_members(box, "relation")
    start(box)
    (box.root / "inbox/ms/2_v1.csv").unlink()
    recover(box, m="ms")
    assert "flow recover ms --accept-gap" in plans(box, "3_v1", "B").error
    box.ask("recover", "ms", "--accept-gap")
    box.load("plans")
    assert rows(box, "plan") == "B"


@pytest.mark.parametrize("mode", ["strict", "forgiving", "inline"])
def test_no_reference_is_checked_against_an_entity_that_is_half_recovered(box, mode):
    define_plans(box)
    define_members(box, "entity", runtime={"errors": {"mode": mode}})
    start(box)
    plans(box, "3_v1", "B")
    box.drop("plan")
    send(box, "ms/4_v1.csv", "3,B", header="id,plan")
    assert "flow recover plans" in box.run("ms").error
    box.ask("recover", "plans")
    box.load("plans")
    assert "First run plans" in box.run("ms").error
    box.load_all("plans")
    box.load("ms")
    assert shown(box, "m", "id", "plan") == "1, 2,B 3,B"


def test_a_table_is_recovered_though_its_reference_was_declared_after_a_key_went(box):
    define_plans(box, dependents="fail")
    box.target("m", MEMBER, ["id"]).pipeline("ms", MEMBER, "m", "ms/{day:d}_v{version:d}.csv", SOURCE)
    start(box)
    members(box, "3_v1", "1,B")
    plans(box, "4_v1", "B")
    define_members(box, "entity")
    recover(box, m="ms")
    assert rows(box) == "1,B 2,B"


def test_a_recovery_clears_a_reference_within_a_table_only_until_it_was_set_again(box):
    staff = {"id": "int", "boss": "int"}
    box.target("e", staff, ["id"], references={"boss": "e"})
    box.pipeline("es", staff, {"target": "e", "mode": "snapshot", "dependents": "clear"}, "es/{day:d}.csv")
    for day, sent in enumerate(("1, 2,1 3,2", "1, 3,2", "1, 2,1 3,2")):
        send(box, f"es/{day}.csv", sent, modified=day, header="id,boss")
        box.load("es")
    recover(box, e="es")
    assert rows(box, "e") == "1, 2,1 3,2"


def test_a_corrected_record_is_recovered_without_its_reference(box):
    define_plans(box)
    define_members(box, runtime=FORGIVING)
    plans(box, "1_v1", "A B")
    members(box, "2_v1", "x,A 2,B")
    box.replay_with("ms", lambda record: record | {"id": "1"})
    plans(box, "3_v1", "B")
    recover(box, m="ms")
    assert (rows(box), box.errors("ms")) == ("1, 2,B", [])


@pytest.mark.parametrize("has_lost_a_load", [True, False])
def test_a_restore_does_not_bring_a_cleared_reference_back_unnoticed(box, has_lost_a_load):
    define_plans(box)
    define_members(box)
    start(box)
    version = deltalake.DeltaTable(box.root / "warehouse/m").version()
    plans(box, "3_v1", "B")
    if has_lost_a_load:
        members(box, "4_v1", "3,B")
    deltalake.DeltaTable(box.root / "warehouse/m").restore(version)
    assert "was restored" in box.run("ms").error
    if has_lost_a_load:
        box.ask("recover", "ms")
        box.load_all("ms")
    else:
        assert "drop it" in box.cli("recover", "ms").err
        recover(box, m="ms")
    assert rows(box) == "1, 2,B" + " 3,B" * has_lost_a_load


@pytest.mark.parametrize("is_recovered", [True, False])
def test_a_new_version_replaces_rows_whose_reference_was_cleared(either, is_recovered):
    define_plans(either)
    define_members(either)
    start(either)
    plans(either, "3_v1", "B")
    if is_recovered:
        recover(either, m="ms")
    members(either, "2_v2", "3,B")
    assert rows(either) == "3,B"


def test_a_partition_that_is_restored_does_not_get_a_cleared_reference_back(either):
    define_plans(either)
    define_members(either, mode="overwrite_partitions", partition_columns=["id"])
    start(either)
    plans(either, "3_v1", "B")
    members(either, "4_v1", "1,B")
    members(either, "4_v2", "3,B")
    assert rows(either) == "1, 2,B 3,B"


def test_a_partition_column_with_versions_is_not_cleared(box):
    define_plans(box)
    define_members(box, mode="overwrite_partitions", partition_columns=["plan"])
    start(box)
    assert "partition column of ms" in plans(box, "3_v1", "B").error
    members(box, "2_v2", "1,B 2,B")
    box.load("plans")
    assert (rows(box, "plan"), rows(box)) == ("B", "1,B 2,B")


def test_a_cleared_row_keeps_its_place_down_a_chain(either):
    define_plans(either)
    define_members(either)
    either.target("d", MEMBER, ["id"]).pipeline("ds", None, "d", source={"table": "m", "deletes": "apply"})
    start(either)
    members(either, "3_v1", "1,B")
    either.load("ds")
    plans(either, "4_v1", "B")
    either.load("ds")
    assert rows(either, "d") == "1,B 2,B"


@pytest.mark.parametrize("is_back", [True, False])
def test_a_chain_finds_the_rows_that_were_cleared_in_its_own_dataset(box, is_back):
    define_plans(box)
    box.target("m", MEMBER).pipeline("ms", MEMBER, "m", "ms/{day:d}_v{version:d}.csv", SOURCE)
    box.target("d", MEMBER, references={"plan": "plan"})
    box.pipeline("ds", None, "d", source={"table": "m", "deletes": "apply"})
    start(box)
    box.load("ds")
    plans(box, "3_v1", "B")
    if is_back:
        plans(box, "4_v1", "A B")
        members(box, "5_v1", "3,A")
        box.load("ds")
    members(box, "2_v2", "1,B 2,B")
    box.load("ds")
    expected = "1,B 2,B" + " 3,A" * is_back
    assert rows(box, "d") == expected
    recover(box, d="ds")
    assert rows(box, "d") == expected
