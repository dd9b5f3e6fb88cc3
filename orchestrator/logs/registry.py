"""The log formats. Where several fit a line, the first takes it."""

from orchestrator.logs.format import LogFormat
from orchestrator.logs.formats import (
    bars,
    imagenet,
    keras,
    metric_logger,
    mllog,
    openmmlab,
    scaffold,
    scaffold_csv,
    tf_cnn_benchmarks,
    timm,
)

FORMATS: tuple[type[LogFormat], ...] = (
    mllog.Mllog,
    scaffold.Scaffold,
    scaffold_csv.ScaffoldCsv,
    timm.Timm,
    metric_logger.MetricLogger,
    openmmlab.OpenMmlab,
    imagenet.ImageNet,
    tf_cnn_benchmarks.TfCnnBenchmarks,
    keras.Keras,
    bars.Tqdm,
    bars.Lightning,
)
