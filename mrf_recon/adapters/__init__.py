"""Bridges to pgmpy and pystruct."""
