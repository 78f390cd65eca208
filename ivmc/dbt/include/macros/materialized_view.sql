{% materialization materialized_view, adapter='ivmc' %}
  {#- To DuckDB, and so to dbt's other macros, it is a plain view. -#}
  {%- set relation = this.incorporate(type='view') -%}

  {{ run_hooks(pre_hooks, inside_transaction=False) }}
  {{ run_hooks(pre_hooks, inside_transaction=True) }}
  {% if config.get('sql_header') %}
    {% do run_query(config.get('sql_header')) %}
  {% endif %}
  {% if config.get('contract').enforced %}
    {{ get_assert_columns_equivalent(sql) }}
  {% endif %}

  {% if invocation_id in sql or (run_started_at | string)[:19] in sql %}
    {% do exceptions.warn(relation ~ " has this run's id or time in its SQL, so every run rebuilds it") %}
  {% endif %}
  {% if flags.EMPTY and not (model.config.get('freeze') or model.config.get('sink')) %}
    {% do exceptions.warn("--empty redefines " ~ relation ~ " as empty, so the next run rebuilds it") %}
  {% endif %}

  {% do write(sql) %}
  {% set done = adapter.ivmc_maintain(relation, sql, model, graph, should_full_refresh(), flags.EMPTY) %}
  {% do store_raw_result('main', message=done.message, code=done.mode, rows_affected=done.rows) %}

  {{ run_hooks(post_hooks, inside_transaction=True) }}
  {% do apply_grants(relation, config.get('grants'), should_revoke=False) %}
  {% do persist_docs(relation, model) %}
  {% do adapter.ivmc_commit() %}
  {{ run_hooks(post_hooks, inside_transaction=False) }}

  {{ return({'relations': [relation]}) }}
{% endmaterialization %}
