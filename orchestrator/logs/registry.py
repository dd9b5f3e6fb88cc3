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
    standalone,
    tf_cnn_benchmarks,
    timm,
)

FORMATS: tuple[type[LogFormat], ...] = (
    mllog.Mllog,
    scaffold.Scaffold,
    scaffold_csv.ScaffoldCsv,
    standalone.Standalone,
    timm.Timm,
    openmmlab.OpenMmlab,
    metric_logger.MetricLogger,
    imagenet.ImageNet,
    tf_cnn_benchmarks.TfCnnBenchmarks,
    keras.Keras,
    bars.Tqdm,
    bars.Lightning,
)
