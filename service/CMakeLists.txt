add_library(service_base STATIC address.c config.c config_keys.c config_syntax.c config_value.c
            log.c metrics.c metrics_text.c)
target_link_libraries(service_base PUBLIC protocol PkgConfig::config PkgConfig::jansson
                      PkgConfig::microhttpd)
