"""What a run tells of its model: metrics, a printed summary and pictures. Needs the `train` extra."""
