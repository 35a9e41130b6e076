"""The report.html page. Import these modules lazily: they load jinja2 and Pillow."""
