"""What flow serve assumes of Dagster. A failure after an upgrade names what needs a rule."""

from unittest import mock

import pytest
from graphql import GraphQLObjectType, get_named_type, is_abstract_type

from flow_defs.server.access import app, guard, hooks, rules


@pytest.fixture(scope="module")
def webserver():
    return hooks.Webserver(mock.Mock())


def test_every_entry_of_the_schema_has_a_rule(webserver):
    schema = webserver.schema
    assert set(schema.query_type.fields) == set(rules.QUERIES)
    assert set(schema.mutation_type.fields) == set(rules.MUTATIONS)
    assert set(schema.subscription_type.fields) == set(rules.SUBSCRIPTIONS)


def test_every_route_has_a_rule(webserver):
    assert {route.path for route in webserver.build_routes() if not app.is_open(route)} == set(app.ROUTES)


def test_the_guarded_types_and_fields_exist(webserver):
    types = {name: kind for name, kind in webserver.schema.type_map.items() if isinstance(kind, GraphQLObjectType)}
    fields = {f"{name}.{field}" for name, kind in types.items() for field in kind.fields}
    assert {*hooks.PIPELINES_OF, *hooks.ASSET_OF} <= set(types)
    assert {*rules.INNER_FIELDS, *guard._SPECIAL_FIELDS} <= fields
    assert set(rules.BUTTONS) <= {field.partition(".")[2] for field in fields}


def test_nothing_of_a_run_can_be_reached_without_passing_a_guard(webserver):
    """Follows the schema from the entries that anyone may use, and stops at each guarded type or field."""
    schema, guarded = webserver.schema, {*hooks.PIPELINES_OF, *hooks.ASSET_OF}
    waiting = [
        schema.query_type.fields[name] for name, rule in rules.QUERIES.items() if rule is rules.QUERIES["version"]
    ]
    reached = {}
    while waiting:
        named = get_named_type(waiting.pop().type)
        for kind in schema.get_possible_types(named) if is_abstract_type(named) else [named]:
            if isinstance(kind, GraphQLObjectType) and kind.name not in guarded and kind.name not in reached:
                reached[kind.name] = {
                    n: f for n, f in kind.fields.items() if f"{kind.name}.{n}" not in rules.INNER_FIELDS
                }
                waiting += reached[kind.name].values()
    telling = ("runId", "runConfig", "stdout", "logEvents", "metadataEntries", "configField", "defaultValue")
    found = {f"{kind}.{name}" for kind, fields in reached.items() for name in fields if name.startswith(telling)}
    # The first repeats the question. The others are of partitions, which no pipeline has.
    assert found == {"RunNotFoundError.runId", "Partition.runConfigOrError", "PartitionStatus.runId"}


def test_an_entry_without_a_rule_is_refused_even_to_an_admin():
    schema = hooks.Webserver(mock.Mock()).schema
    with mock.patch.dict(rules.QUERIES, clear=True):
        guard.guard_schema(schema, mock.Mock())
    field = schema.query_type.fields["version"]
    with pytest.raises(Exception, match="no rule"):
        field.resolve(None, mock.Mock(return_type=field.type))
