# Format 1, with every field. Later releases must read this file as it is.
version: 1
default_plan: free
global:
  - {name: site, limit: 50000/s}
plans:
  free:
    - {name: user, limit: sliding-window 100/m, per: subject}
    - {name: search, limit: sliding-log 5/m, routes: [/search, /find], shadow: true}
    - {name: month, limit: calendar 10000/month, weighted: true}
  internal: []
tenants:
  café😀:
    plan: free
    zone: Asia/Tokyo
    billing_day: 31
    overrides: {month: calendar 5000000/month}
  007: {}
