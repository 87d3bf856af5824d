package taskd.spring;

import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.time.Duration;
import java.util.HashMap;
import java.util.Map;
import org.springframework.aop.framework.autoproxy.AutoProxyUtils;
import org.springframework.aop.scope.ScopedProxyUtils;
import org.springframework.aop.support.AopUtils;
import org.springframework.beans.factory.config.ConfigurableListableBeanFactory;
import org.springframework.beans.factory.support.BeanDefinitionRegistry;
import org.springframework.boot.Banner;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.SpringApplicationRunListener;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.support.AbstractApplicationContext;
import org.springframework.core.annotation.AnnotatedElementUtils;
import org.springframework.core.env.MapPropertySource;
import org.springframework.scheduling.annotation.Async;
import org.springframework.scheduling.annotation.ScheduledAnnotationBeanPostProcessor;
import org.springframework.util.ClassUtils;
import taskd.Program;
import taskd.Taskd;

/**
 * When taskd has started the application, this makes its beans and serves their tasks, and nothing else. It serves
 * from {@link #started}, and never returns from there, so the application's runners are never called.
 */
public final class PluginRunListener implements SpringApplicationRunListener {
    private final Program program = Program.current().orElse(null);

    public PluginRunListener(SpringApplication application) {
        if (program != null) {
            application.setBannerMode(Banner.Mode.OFF);
        }
    }

    @Override
    public void contextPrepared(ConfigurableApplicationContext context) {
        if (program == null) {
            return;
        }
        Map<String, Object> properties = new HashMap<>(Map.of("taskd.serving", "true"));
        program.settings().forEach((name, value) -> properties.put("taskd.settings." + name, value));
        context.getEnvironment().getPropertySources().addFirst(new MapPropertySource("taskd", properties));

        PluginLifecycleProcessor processor = new PluginLifecycleProcessor();
        processor.setBeanFactory(context.getBeanFactory());
        context.getBeanFactory().registerSingleton(AbstractApplicationContext.LIFECYCLE_PROCESSOR_BEAN_NAME, processor);
        context.addBeanFactoryPostProcessor(PluginRunListener::disableScheduledMethods);
    }

    /** By type, since the bean's name differs between Spring's versions. */
    private static void disableScheduledMethods(ConfigurableListableBeanFactory beans) {
        for (String name : beans.getBeanNamesForType(ScheduledAnnotationBeanPostProcessor.class, true, false)) {
            ((BeanDefinitionRegistry) beans).removeBeanDefinition(name);
        }
    }

    @Override
    public void started(ConfigurableApplicationContext context, Duration timeTaken) {
        // A context without the client is a helper, such as Spring Cloud's for bootstrapping.
        Taskd client = program == null ? null : context.getBeanProvider(Taskd.class).getIfAvailable();
        if (client == null) {
            return;
        }
        ConfigurableListableBeanFactory beans = context.getBeanFactory();
        for (String name : beans.getBeanNamesForType(Object.class)) {
            Class<?> target = ScopedProxyUtils.isScopedTarget(name) ? null
                    : AutoProxyUtils.determineTargetClass(beans, name);
            if (target != null && hasTasks(target)) {
                Object bean = beans.getBean(name);
                Class<?> type = ClassUtils.getUserClass(target);
                Program.tasksOf(type).forEach(method -> check(method, type, bean));
                program.add(bean, type, client, context.getEnvironment()::resolveRequiredPlaceholders);
            }
        }
        program.run();
    }

    private static boolean hasTasks(Class<?> type) {
        try {
            return !Program.tasksOf(type).isEmpty();
        } catch (NoClassDefFoundError optionalDependency) {
            return false;
        }
    }

    private static void check(Method method, Class<?> type, Object bean) {
        if (AnnotatedElementUtils.hasAnnotation(method, Async.class)
                || AnnotatedElementUtils.hasAnnotation(type, Async.class)) {
            throw new IllegalStateException(method + " is a task, and would return before its work: remove @Async");
        }
        // Such a method would run on the proxy itself, which has no dependencies.
        if (AopUtils.isAopProxy(bean) && (method.getModifiers() & (Modifier.PRIVATE | Modifier.FINAL)) != 0) {
            throw new IllegalStateException(method + " is a task of a proxied bean, so cannot be private or final");
        }
    }

    @Override
    public void failed(ConfigurableApplicationContext context, Throwable error) {
        if (program != null) {
            program.fail(error);
        }
    }
}
