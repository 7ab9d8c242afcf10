"""The report: `page` fills a template with the pictures from `timeline`, `days` and `figures`."""

from fastmix.sensors._report.page import render_report

__all__ = ["render_report"]
