"""The forecasting methods, each behind the protocol in `protocol.py`."""
