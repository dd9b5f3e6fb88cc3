# MLFLOW_TRACKING_URI if it is set, else mlflow.db in the working folder.
uri: null
