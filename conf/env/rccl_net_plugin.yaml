name: rccl_net_plugin
description: >-
  RCCL loads the site's network plugin, such as libfabric's for Slingshot, which must be on LD_LIBRARY_PATH. Older
  releases of RCCL misread this value and load the plugin without it. nccl_debug shows which network is in use.
vendors: [rocm]
preset:
  NCCL_NET_PLUGIN: "librccl-net.so"
