"""Save and load detectors and stream state, including the files of earlier releases.

- `codec`: converts fitted objects to and from plain data. `@stored` registers a dataclass.
- `files`: atomic, locked file writes, and checked .npz archives.
- `detectors`: pickling, `save` and `load` for detectors.
- `names`: finds a detector class by its name.
- `stream_state`: the file that holds a stream's memory between runs.
- `version1`, `version3`, `version4`: migrate detectors of an earlier state version.
- `legacy_*`: the classes that only earlier releases stored.
"""
