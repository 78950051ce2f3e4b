"""Reads one process's exports with the tools that users have, and checks that they agree."""

import json
import sqlite3
import sys
from pathlib import Path

import pandas
from perfetto.protos.perfetto.trace import perfetto_trace_pb2

Values = dict[tuple[int, int, str], float]


def from_csv(prefix: str) -> Values:
    for name in ("kernel_trace", "agent_info", "ranges"):
        assert not pandas.read_csv(f"{prefix}_{name}.csv").empty, name
    table = pandas.read_csv(f"{prefix}_counter_collection.csv")
    values: Values = table.set_index(["Dispatch_Id", "Replay_Pass", "Counter_Name"])["Counter_Value"].to_dict()
    assert len(values) == len(table)
    return values


def from_json(prefix: str) -> Values:
    results = json.loads(Path(f"{prefix}_results.json").read_bytes())["rocprofiler-sdk-tool"][0]
    names = {counter["id"]["handle"]: counter["name"] for counter in results["counters"]}
    values: Values = {}
    for execution in results["callback_records"]["counter_collection"]:
        dispatch = execution["dispatch_data"]["dispatch_info"]
        assert "step" in results["kernel_symbols"][dispatch["kernel_id"]]["formatted_kernel_name"]
        for record in execution["records"]:
            key = (dispatch["dispatch_id"], execution["replay_pass"], names[record["counter_id"]["handle"]])
            values[key] = values.get(key, 0) + record["value"]
    return values


def from_rocpd(prefix: str) -> Values:
    query = "SELECT dispatch_id, replay_pass, counter_name, value FROM counters_collection"
    rows = sqlite3.connect(f"{prefix}_results.db").execute(query)
    return {(dispatch, group, name): value for dispatch, group, name, value in rows}


def from_perfetto(prefix: str) -> Values:
    trace = perfetto_trace_pb2.Trace.FromString(Path(f"{prefix}_results.pftrace").read_bytes())
    size = trace.ByteSize()
    trace.DiscardUnknownFields()
    assert trace.ByteSize() == size, "the trace has fields that Perfetto does not know"
    tracks = {packet.track_descriptor.uuid for packet in trace.packet if packet.HasField("track_descriptor")}
    events = [packet.track_event for packet in trace.packet if packet.HasField("track_event")]
    assert {event.track_uuid for event in events} <= tracks
    assert {"chain", "live run", "window", "pass 0", "pass 1"} <= {event.name for event in events}
    values: Values = {}
    for event in events:
        numbers = {note.name: note.uint_value for note in event.debug_annotations}
        for note in event.debug_annotations:
            if note.HasField("double_value"):
                values[numbers["Dispatch_Id"], numbers["Replay_Pass"], note.name] = note.double_value
    return values


def main(prefix: str) -> None:
    expected = from_csv(prefix)
    for read in (from_json, from_rocpd, from_perfetto):
        assert read(prefix) == expected, f"{read.__name__}: {read(prefix)} is not {expected}"
    print("PASS", len(expected))


main(sys.argv[1])
