apiVersion: 1
providers:
  - {name: towline, folder: Towline, type: file, options: {path: /dashboards}}
