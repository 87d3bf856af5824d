package taskd.spring;

import com.fasterxml.jackson.databind.ObjectMapper;
import java.time.Duration;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.autoconfigure.condition.ConditionalOnMissingBean;
import org.springframework.boot.context.properties.bind.Binder;
import org.springframework.context.annotation.Bean;
import org.springframework.core.env.Environment;
import taskd.Taskd;

/** The client, from taskd.url, taskd.token and taskd.retry-for. */
@AutoConfiguration
public class TaskdAutoConfiguration {
    @Bean
    @ConditionalOnMissingBean
    public Taskd taskd(Environment environment, ObjectProvider<ObjectMapper> mapper) {
        Taskd.Builder builder = Taskd.builder();
        Binder binder = Binder.get(environment);
        binder.bind("taskd.url", String.class).ifBound(builder::url);
        binder.bind("taskd.token", String.class).ifBound(builder::token);
        binder.bind("taskd.retry-for", Duration.class).ifBound(builder::retryFor);
        mapper.ifUnique(builder::mapper);
        return builder.build();
    }
}
