version: v2
modules:
  - path: proto
lint:
  use: [STANDARD, COMMENT_SERVICE, COMMENT_RPC]
  # A service is named for what it holds, such as Catalogs, and a message reads as a phrase, such
  # as WatchCatalogsRequest.
  except: [SERVICE_SUFFIX, RPC_REQUEST_STANDARD_NAME, RPC_RESPONSE_STANDARD_NAME]
  # OLM chose these names, and its clients depend on them.
  ignore: [proto/api]
breaking:
  use: [FILE]
  # Only the services call these, and they expect such a call to fail during a rolling update.
  ignore: [proto/towline/internal]
