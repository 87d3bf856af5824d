build/../scratch/mkfix.o: ../scratch/mkfix.c \
 ../scratch/../main/tests/unit/store_sample.h \
 ../scratch/../main/tests/unit/store_rig.h src/base/clock.h \
 src/base/base.h src/base/error.h src/base/id.h src/base/log.h \
 src/store/backend.h src/store/store.h src/base/loop.h \
 src/config/settings.h src/cron/cron.h src/executor/options.h \
 src/store/record.h src/store/sqlite/rows.h src/store/sqlite/db.h \
 src/store/sqlite/schema.h
../scratch/../main/tests/unit/store_sample.h:
../scratch/../main/tests/unit/store_rig.h:
src/base/clock.h:
src/base/base.h:
src/base/error.h:
src/base/id.h:
src/base/log.h:
src/store/backend.h:
src/store/store.h:
src/base/loop.h:
src/config/settings.h:
src/cron/cron.h:
src/executor/options.h:
src/store/record.h:
src/store/sqlite/rows.h:
src/store/sqlite/db.h:
src/store/sqlite/schema.h:
