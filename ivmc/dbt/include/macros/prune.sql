{#- Drops the materialized views that this project and target have made, and for which there is no model any more. -#}
{% macro ivmc_prune(dry_run=False, discard_frozen=False) %}
  {% for view in adapter.ivmc_prune(graph, dry_run, discard_frozen) %}
    {% do log(("would drop " if dry_run else "dropped ") ~ view, info=True) %}
  {% else %}
    {% do log("every materialized view has a model", info=True) %}
  {% endfor %}
{% endmacro %}
