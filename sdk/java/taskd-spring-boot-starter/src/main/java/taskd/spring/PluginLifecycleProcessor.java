package taskd.spring;

import java.util.Map;
import java.util.regex.Pattern;
import org.springframework.context.Lifecycle;
import org.springframework.context.support.DefaultLifecycleProcessor;
import org.springframework.util.ClassUtils;

/**
 * Starts the application's components, but none that would bring in work: servers, message listeners and Quartz.
 * Their beans still exist, so whatever depends on a web application's context can be made as usual.
 */
final class PluginLifecycleProcessor extends DefaultLifecycleProcessor {
    private static final Pattern SOURCES_OF_WORK = Pattern.compile("org\\.springframework\\..*\\.("
            + "WebServer\\w+Lifecycle|ChildManagementContextInitializer|RSocketServerBootstrap"
            + "|\\w+ListenerEndpointRegistry|\\w+ListenerContainer|SchedulerFactoryBean)");

    @Override
    protected Map<String, Lifecycle> getLifecycleBeans() {
        Map<String, Lifecycle> beans = super.getLifecycleBeans();
        beans.values().removeIf(bean -> SOURCES_OF_WORK.matcher(ClassUtils.getUserClass(bean).getName()).matches());
        return beans;
    }
}
