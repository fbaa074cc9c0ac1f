"""Score an event by the past of its actors, for detectors that are given `time=`.

An *event* is a row with a time. The row model (`pyod_context.model`) scores it by its own cells,
which gives its *row score* (`Events.row_scores`). This package adds to that:

    score = row score + unit × Σ signals

Signals are measured in nats, and `TailScale.unit` converts nats to units of the row score.

Terms
-----
actor
    Who or what an event belongs to, such as one card: a value of a categorical column in `context`
    or `entities`. The *first actor* is that of the first such column. Without such a column, all
    events share one actor.
track
    One way to group events: by an actor column ("card"), or by a *pair* of an actor column and a
    second column ("card with shop"). Each group has a 64-bit *key*.
entry
    All that is remembered under one key: a row of floats, which holds the time of the key's latest
    event and then its registers.
register
    A few numbers in an entry that each event updates, such as a count or the last value. An event's
    *past* is what it finds in its entries, before they count it.
span
    The time constant over which a register fades. A count over span s is Σ exp(-age / s) over the
    earlier events, so its half-life is 0.69 s.
signal
    One test of an event against its past, such as "far more events than usual". Its test statistic
    is the *miss*, which a tail fitted in training converts to nats.
baseline
    What a signal has learned to be usual, mostly for each actor. Only fitting and updating change
    baselines, whereas every event changes entries.

One event, from arrival to score
--------------------------------
Card 7 pays at shop 3, for the tenth time in a minute.

1. In a stream, `Feed` first asks the `Ledger` whether the event was delivered before, and holds it
   back if its time is far ahead of the rest. A plain `decision_function` call skips this step, and
   starts from the entries as they were at the end of training.
2. The row model gives the row score, and `History.events` packs it with the time, the ids of the
   card and the shop, and the cells that the signals read.
3. The `Engine` hashes the ids into a key for each track: card 7, shop 3, and the two together.
4. It fetches each key's entry from the `Memory`, and fades the entry's registers over the time
   since the key's last event. The result is the event's `Past`: card 7 has a count of about 8.5
   over a span of ten minutes. Each register then takes its step, so the count rises by 1, and the
   entry is stored.
5. Each signal computes its miss from the past. `Rate` compares log(1 + 8.5) with the card's
   baseline, the highest level that is usual for it, and squares the excess.
6. `Signal.nats` converts the miss to nats and subtracts an allowance, so that a signal adds nothing
   to about nine normal events in ten. `History.total` adds the nats to the row score.

For a single record, the engine runs the whole exported graph, which has steps 4 to 6 in it.

Modules, in reading order
-------------------------
- `tracks`: events, tracks, ids and keys.
- `registers`: the registers, their layout, and the rule that updates an entry.
- `signal` and `signals/`: the base class of signals, and the kinds.
- `baselines`, `seasons` and `transitions`: the statistics from which signals take their baselines.
- `history`: `History`, the fitted object that ties these together and scores events.
- `memory`, `engine` and `store`: counting events into entries, and the tables that hold them.
- `gaps`: pauses in the whole log, and times that are mistakes.
- `fitting`, `log` and `walking`: choosing tracks, spans and signals, and learning baselines.
- `sessions`: a model of whole sessions, for ranking cases.
- `ledger`: events that are delivered twice or misdated, to a stream or an update.
- `feed`: the scoring of a stream's events.
- `metadata`: a `History` as JSON in an ONNX file.
"""
