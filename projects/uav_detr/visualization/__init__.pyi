from .boxes import draw_boxes
from .comparison import ComparisonStyle, plot_comparison
from .cost_plot import CostPoint, plot_cost
from .data_plots import plot_dataset_statistics
from .heatmap_probe import HeatmapResult, compute_heatmap, explain_detections
from .heatmaps import PANEL_SIZE, HeatmapColumn, draw_heatmap_grid, draw_panels
from .predictions import check_prediction_images, write_prediction_images
from .report import RunData, analyze_errors, get_architecture_note, list_run_charts, render_report
from .report_comparison import build_comparison_rows, list_comparison_charts, render_comparison
from .report_plots import LineChart

__all__ = [
    "PANEL_SIZE",
    "ComparisonStyle",
    "CostPoint",
    "HeatmapColumn",
    "HeatmapResult",
    "LineChart",
    "RunData",
    "analyze_errors",
    "build_comparison_rows",
    "check_prediction_images",
    "compute_heatmap",
    "draw_boxes",
    "draw_heatmap_grid",
    "draw_panels",
    "explain_detections",
    "get_architecture_note",
    "list_comparison_charts",
    "list_run_charts",
    "plot_comparison",
    "plot_cost",
    "plot_dataset_statistics",
    "render_comparison",
    "render_report",
    "write_prediction_images",
]
