version: v2
modules:
  - path: proto
lint:
  use: [STANDARD, COMMENT_SERVICE, COMMENT_RPC]
  # A service is named for what it holds: Catalogs, Installs, NodePools, Gate.
  except: [SERVICE_SUFFIX]
  # OLM chose these names, and its clients depend on them.
  ignore: [proto/api]
breaking:
  use: [FILE]
