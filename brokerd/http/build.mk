$(call objects,brokerd/http/routes.c): $(wildcard brokerd/http/dashboard/*)
