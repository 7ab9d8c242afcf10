"""Accelerometers' tables.

`columns` recognises headings, and `wearables` and `sensor_logger` add what particular exports
say elsewhere. `rows` reads the samples, with `times` and `units`.
"""
