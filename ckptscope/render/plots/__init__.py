"""Bars, histograms, curves and pictures, drawn in text."""
